"""The types that all packages share: problems, families, configs, targets and plans."""
