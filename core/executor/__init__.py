"""Chooses what runs natively, caches plans, and resumes after side exits."""

from recursive.core.executor.entry import Entry, Executor
from recursive.core.executor.report import Report

__all__ = ["Entry", "Executor", "Report"]
