"""Training policies, and putting them to use."""
