"""Chooses what runs natively, caches plans, and resumes after side exits."""

from recursive.core.executor.entry import Entry
from recursive.core.executor.executor import Compilation, Executor
from recursive.core.executor.report import Report

__all__ = ["Compilation", "Entry", "Executor", "Report"]
