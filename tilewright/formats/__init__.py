"""Readers of users' files: tables of results, and lists of shapes."""
