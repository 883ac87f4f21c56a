"""Finds what became slower or began to fail.

A *series* is the history of one instance, or of one problem's best time, on one device with one
timing method. Its id is called `subject`. It has one *point* for each day and version, and points
are ordered by their *tick*. `update` is the entry point.
"""
