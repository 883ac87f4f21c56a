"""Random operands, rotated through more memory than any cache holds."""
