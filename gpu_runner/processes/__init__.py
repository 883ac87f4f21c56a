"""Child processes that contain crashes and hangs, and a pool of them for compilers."""
