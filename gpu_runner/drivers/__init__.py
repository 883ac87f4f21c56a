"""The thin files that differ between AMD and NVIDIA."""

from importlib import import_module


def identities(backend: str) -> list[str]:
    """A host-wide id for each visible GPU, in the order of their ordinals. Makes no context."""
    found: list[str] = import_module(f"{__name__}.{backend}").identities()
    return found
