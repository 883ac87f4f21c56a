"""Finds what got slower."""

from warehouse.schema import Connection


def update(connection: Connection) -> None:
    """Bring the derived tables up to `added`, `removed` and `decided`."""
