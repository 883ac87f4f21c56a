"""Random operands, and their rotation through more memory than any cache holds."""
