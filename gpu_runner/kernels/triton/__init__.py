"""Triton source, compiled ahead of time for both AMD and NVIDIA.

Each op's file holds its kernel and its `recipe`, which says how to build and launch it.
"""
