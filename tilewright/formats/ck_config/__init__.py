"""Composable Kernel's Tile Engine config, and the rows of it that CK can build."""

from tilewright.formats.ck_config.reader import CK_AXES, FeasibleRows, read_ck_config

__all__ = ["CK_AXES", "FeasibleRows", "read_ck_config"]
