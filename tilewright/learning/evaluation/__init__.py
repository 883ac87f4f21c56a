"""Judges policies: against baselines, against each other, and under caps."""
