"""Imports results into the warehouse, and withdraws them again."""
