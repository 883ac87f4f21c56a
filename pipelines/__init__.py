"""Dagster's jobs, schedule and sensors, and the code that runs a job for a command."""
