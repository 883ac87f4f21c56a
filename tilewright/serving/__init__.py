"""Tunes the kernels of a served model, and writes the files that its server reads."""
