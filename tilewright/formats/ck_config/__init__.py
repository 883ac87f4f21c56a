"""Composable Kernel's Tile Engine config, and the rows of it that CK can build."""

from tilewright.formats.ck_config.reader import AXES, FeasibleRows, read_ck_config

__all__ = ["AXES", "FeasibleRows", "read_ck_config"]
