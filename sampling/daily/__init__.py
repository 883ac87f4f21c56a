"""Draws a day's rounds: sentinels and space-filling first, then guided rounds, then the audit."""
