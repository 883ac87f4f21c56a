"""Reads users' files: tables and logs of results, lists of shapes, and kernel configs."""
