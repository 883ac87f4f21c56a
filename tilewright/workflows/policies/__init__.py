"""Trains, records, queries and exports the policies of a home."""
