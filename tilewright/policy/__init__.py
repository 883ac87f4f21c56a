"""Policies: the small rules that pick a config for any size. Needs only the standard library."""
