"""Storage: validation, the Parquet record, and the DuckDB snapshots that people query."""
