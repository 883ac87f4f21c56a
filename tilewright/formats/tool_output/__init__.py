"""Parses what benchmark programs print. Imports and the runner share these parsers.

Each `parse` takes the lines of stdout and stderr in the order in which they were written. They use
only the standard library and `tilewright.core`, since a GPU host may have nothing else.
"""

from tilewright.formats.tool_output.result import ToolResult

__all__ = ["ToolResult"]
