"""Chooses what runs natively, caches plans, and resumes after side exits."""

from recursive.core.runtime.executor import Compilation, Entry, Executor

__all__ = ["Compilation", "Entry", "Executor"]
