"""What the CPU kernels are made with: an IR writer, a JIT, inner loops and threads."""
