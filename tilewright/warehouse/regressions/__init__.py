"""Finds what got slower, or began to fail. docs/regressions.md gives the rules."""

from tilewright.warehouse.regressions.upkeep import update

__all__ = ["update"]
