"""Chooses what runs natively, caches plans, and resumes after side exits."""
