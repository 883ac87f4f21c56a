"""Other projects' rules for choosing a kernel, written again from their published descriptions."""
