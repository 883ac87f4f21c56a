"""Measurements of speed, memory and quality. The manual gives their figures."""
