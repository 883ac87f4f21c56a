"""Checks and times a plan's instances. It needs only NumPy and the packages of one back end."""
