"""Validates results, stores them in a Parquet record, and publishes DuckDB snapshots to query.

`reading`, `queries` and the modules that they import need only DuckDB and the standard library,
so that read-only commands start quickly.
"""
