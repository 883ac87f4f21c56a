"""Choosing and timing one date on one target."""
