"""Tells a full installation from `tilewright-lite`, which is the same code with only NumPy."""

from importlib.util import find_spec

from tilewright.core.errors import TilewrightError

_PIPELINE_PACKAGES = ("click", "dagster", "duckdb", "great_expectations", "polars")


def require_pipeline(feature: str) -> None:
    """Raise an error that says what to install, unless the pipeline's packages are present."""
    if missing := [name for name in _PIPELINE_PACKAGES if not find_spec(name)]:
        raise TilewrightError(
            f"{feature} needs the full tilewright distribution, and this environment lacks "
            f"{', '.join(missing)}. Run `pip uninstall tilewright-lite`, then `pip install .` in a "
            "checkout of Tilewright."
        )
