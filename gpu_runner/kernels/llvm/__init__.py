"""CPU kernels, written as LLVM IR and compiled for the host by llvmlite.

Each op's module has a function `launch_for`. Tile sizes and splits are run-time arguments.
"""
