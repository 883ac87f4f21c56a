"""CPU kernels, written as LLVM IR and compiled for the host by llvmlite.

Each op's file holds its kernel and its `recipe`. Tiles and splits are run-time arguments.
"""
