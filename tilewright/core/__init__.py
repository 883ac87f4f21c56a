"""The words that every other package shares: problems, families, configs, targets and plans."""
