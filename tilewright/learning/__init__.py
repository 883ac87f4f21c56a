"""Learns which config to launch: a model, the policy distilled from it, its score, its exports."""
