"""Calls `tilewright.patch()` in every Python process of a program under `tilewright tune`.

That command puts this folder on PYTHONPATH, so Python imports this file as it starts. The patch
waits for the first autotuned kernel, so that other processes load neither Tilewright nor torch.
"""

import functools
import importlib.machinery
import importlib.util
import sys
from pathlib import Path
from typing import Any

_FOLDER = Path(__file__).parent


class _AutotunerFinder:
    """Has Triton's autotuner module loaded as usual, and then prepares its class."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "triton.runtime.autotuner":
            return None
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path)
        if spec:
            execute = spec.loader.exec_module

            def execute_and_prepare(module: Any) -> None:
                execute(module)
                _patch_at_first_use(module.Autotuner)

            spec.loader.exec_module = execute_and_prepare
        return spec


class _TilewrightFinder:
    """Lends Tilewright to a program of another environment, and to its compilers' processes."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "tilewright":
            return None
        return importlib.machinery.PathFinder.find_spec(name, [str(_FOLDER.parents[2])])


def _patch_at_first_use(autotuner: Any) -> None:
    initialise = autotuner.__init__

    @functools.wraps(initialise)
    def patch_and_initialise(*args: Any, **kwargs: Any) -> None:
        autotuner.__init__ = initialise
        importlib.import_module("tilewright").patch()
        initialise(*args, **kwargs)

    autotuner.__init__ = patch_and_initialise


def _load_hidden_module() -> None:
    """Import the `sitecustomize` that Python would have found without this folder, if any."""
    folders = [folder for folder in sys.path if Path(folder) != _FOLDER]
    spec = importlib.machinery.PathFinder.find_spec(__name__, folders)
    if spec and spec.loader:
        sys.modules[__name__] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[__name__])


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _AutotunerFinder())
    sys.meta_path.append(_TilewrightFinder())
    _load_hidden_module()
