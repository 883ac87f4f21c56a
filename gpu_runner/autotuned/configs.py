"""Converts between `triton.Config` and Tilewright's `Config`."""

from collections.abc import Iterable
from typing import Any

from tilewright.core.instances import Config


def to_config(triton_config: Any) -> Config:
    """Return a config with an axis for each keyword that `triton_config` adds to a launch.

    `num_ctas` is left out at its default, and a value that JSON lacks is replaced by its text.
    """
    keywords = triton_config.all_kwargs()
    if keywords.get("num_ctas") == 1:
        del keywords["num_ctas"]
    return Config.of({name: _axis_value(value) for name, value in keywords.items()})


def config_table(triton_configs: Iterable[Any]) -> dict[Config, Any]:
    """Map each config to its `triton.Config`, in order. Of two that are equal, keep the first."""
    table: dict[Config, Any] = {}
    for triton_config in triton_configs:
        table.setdefault(to_config(triton_config), triton_config)
    return table


def _axis_value(value: Any) -> Any:
    if type(value).__name__ == "constexpr":
        value = value.value
    if hasattr(value, "item"):  # a NumPy scalar
        value = value.item()
    return value if type(value) in (int, float, bool, str, type(None)) else str(value)
