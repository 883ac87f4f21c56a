"""Times the Triton kernels of vLLM and SGLang, taken from their own source files."""
