"""Chooses the instances to time: budgets, space-filling and model-guided sampling, manifests."""
