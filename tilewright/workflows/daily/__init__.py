"""Chooses, times and stores the instances of one date on one target."""
