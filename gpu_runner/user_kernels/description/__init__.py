"""The Python file that describes a user's GPU kernel, as docs/own-kernels.md lays it down."""
