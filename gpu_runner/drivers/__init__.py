"""Thin wrappers of the HIP and CUDA runtimes: all that differs between AMD and NVIDIA."""

from importlib import import_module


def identities(backend: str) -> list[str]:
    """Return a host-wide id for each visible GPU, by ordinal, without creating a context."""
    found: list[str] = import_module(f"{__name__}.{backend}").identities()
    return found
