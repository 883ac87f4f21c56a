"""Scores policies on held-out problems, and decides which one to use."""
