"""Bringing results into the warehouse, and taking them out again."""
