"""Checks and times a plan's instances. Needs only NumPy and what one back end imports."""
