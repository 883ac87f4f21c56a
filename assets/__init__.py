"""Dagster's assets and checks. Each is a few lines over a function of `flows`."""
