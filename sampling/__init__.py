"""Chooses what to time: budgets, space-filling and guided choice, and manifests."""
