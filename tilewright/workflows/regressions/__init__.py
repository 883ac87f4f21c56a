"""What changed: regressions, comparisons and the report."""
