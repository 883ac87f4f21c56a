"""Dagster's assets and checks. Each is a thin wrapper over a function of `workflows`."""
