"""CPU kernels, written as LLVM IR and compiled for the host by llvmlite."""
