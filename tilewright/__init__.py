"""Times GPU kernels, keeps the results, and learns which config to launch for any size.

The names in `__all__` are the public API. Importing this package loads only the standard library.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from tilewright.core.errors import TilewrightError

if TYPE_CHECKING:
    from tilewright.policy.loading import Policy, load_policy
    from tilewright.tuning.autotuner import autotune
    from tilewright.tuning.patching import patch
    from tilewright.tuning.tune import tune
    from tilewright.workspace import ImportRefusedError, ImportSummary, Workspace

__version__ = "0.2.0"
__all__ = [
    "ImportRefusedError",
    "ImportSummary",
    "Policy",
    "TilewrightError",
    "Workspace",
    "__version__",
    "autotune",
    "load_policy",
    "patch",
    "tune",
]

_MODULES = {  # of the names that `workspace` does not define
    "Policy": "policy.loading",
    "autotune": "tuning.autotuner",
    "load_policy": "policy.loading",
    "patch": "tuning.patching",
    "tune": "tuning.tune",
}

if not TYPE_CHECKING:  # so that a type checker still reports a misspelt name

    def __getattr__(name: str) -> object:
        """Import a public name when it is first used, so that the runner never pays for it."""
        if name not in __all__:
            raise AttributeError(f"module 'tilewright' has no attribute {name!r}")
        try:
            return getattr(import_module(f"tilewright.{_MODULES.get(name, 'workspace')}"), name)
        except ModuleNotFoundError as error:
            if error.name not in ("torch", "triton"):
                raise
            return _unavailable(name, error.name)

    def _unavailable(name: str, package: str) -> object:
        """Return a function that fails only if called, so that `help` and `import *` still work."""

        def refuse(*_args: object, **_keywords: object) -> None:
            raise TilewrightError(refuse.__doc__)

        refuse.__name__ = refuse.__qualname__ = name
        refuse.__doc__ = f"tilewright.{name} needs torch and Triton, and finds no {package}."
        return refuse

    def __dir__() -> list[str]:
        return __all__
