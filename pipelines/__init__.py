"""The ways in: Dagster's definitions, and the command line."""
