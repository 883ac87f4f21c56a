"""Reports what changed: regression findings, comparisons and the HTML report."""
