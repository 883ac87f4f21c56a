"""Finds what got slower, or began to fail. docs/regressions.md gives the rules."""

from tilewright.warehouse.regressions.update import update_findings

__all__ = ["update_findings"]
