"""Timing on other machines: workers on a Celery queue, and jobs behind a launcher."""
