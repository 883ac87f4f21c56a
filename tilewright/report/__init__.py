"""Builds the HTML report from the warehouse."""
