"""The family of kind `module`: a Python file with the functions that `tilewright.tune` takes."""

from collections.abc import Sequence
from functools import cache, cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from tilewright.core.errors import TilewrightError, unknown_name_error
from tilewright.core.files import stable_hash
from tilewright.core.log import log
from tilewright.gpu_runner.autotuned.cases import AutotunedProvider, KernelCases
from tilewright.gpu_runner.autotuned.survey import (
    SizeSet,
    UserFunctions,
    check_signature,
    draw_sizes,
    kernels_of,
    survey,
)
from tilewright.gpu_runner.kernels.sources import python_hash
from tilewright.gpu_runner.processes.child import ChildDied
from tilewright.gpu_runner.settings_file import FamilySettings
from tilewright.gpu_runner.user_kernels.script import UserScript
from tilewright.policy.policy_file import KernelIdentity
from tilewright.suites.ranges import DEFAULT_COUNT


class _Module(NamedTuple):
    code_hash: str
    size_sets: list[SizeSet]


class ModuleProvider(AutotunedProvider):
    """Only child processes run the module, since importing it may start a GPU."""

    def __init__(self, settings: FamilySettings) -> None:
        settings.allow_only("module", "sizes", "kernel", "count", "tolerance")
        self.settings, self.name = settings, settings.name
        self._path, self._kernel_name = settings.path("module"), settings.get("kernel", str, "")
        self._tolerance = settings.table.get("tolerance")
        if type(self._tolerance) not in (int, float, type(None)) or not (self._tolerance or 0) >= 0:
            raise settings.error("It must be a number from 0 up", "tolerance")
        self._count = settings.table.get("count", DEFAULT_COUNT)
        if type(self._count) is not int or self._count < 1:
            raise settings.error("It must be a whole number from 1 up", "count")
        if "sizes" not in settings.table:
            raise settings.error("It needs the setting sizes, as in {rows = {min = 1, max = 4096}}")
        with settings.locating_errors("sizes"):
            draw_sizes(settings.table["sizes"], 1)

    @cached_property
    def _module(self) -> _Module:
        if not self._path.is_file():
            raise self.settings.error(f"There is no file {self._path}", "module")
        for package in ("torch", "triton"):
            if not find_spec(package):
                raise self.settings.error(f"It needs {package} on this machine")
        request = self._path.resolve(), self.settings.table["sizes"], self._count
        try:
            with self.settings.locating_errors("module"):
                return self.inspector.call(_describe_module, *request)
        except ChildDied as error:
            raise self.settings.error(f"Loading it crashed: {error}", "module") from None

    @cached_property
    def fingerprint(self) -> str:
        return stable_hash(self._module.code_hash, self._kernel_name, self._tolerance)[:8]

    @cached_property
    def cases(self) -> KernelCases:
        size_sets = self._module.size_sets
        load = partial(_load_functions, self._path.resolve(), self._tolerance)
        with self.settings.locating_errors("module"):
            traces, notice = survey(self.inspector, load, size_sets)
        if notice:
            log.warning(f"{self.name}: {notice}")
        return KernelCases(self._choose(kernels_of(traces)), load, self.inspector, traces)

    def _choose(self, kernels: Sequence[KernelIdentity]) -> KernelIdentity:
        """Return the kernel whose name ends as the setting says, or else the only one."""
        wanted, names = self._kernel_name, [kernel.name for kernel in kernels]
        found = [k for k in kernels if not wanted or f".{k.name}".endswith(f".{wanted}")]
        if not found:
            raise self.settings.error(unknown_name_error("kernel", wanted, names), "kernel")
        if len(found) > 1:
            raise self.settings.error(
                f"run launches {len(kernels)} autotuned kernels, and a family has one. Set kernel "
                f"to one of: {', '.join(names)}"
            )
        return found[0]


_script = cache(UserScript)


def _load_functions(path: Path, tolerance: float | None) -> UserFunctions:
    names = _script(path).names
    for name in ("run", "inputs", *(["reference"] if names.get("reference") is not None else [])):
        if not callable(names.get(name)):
            raise TilewrightError(f"{path} has no function called {name}.")
    return UserFunctions(names["run"], names["inputs"], names.get("reference"), tolerance)


def _describe_module(path: Path, sizes: object, count: int) -> _Module:
    script = _script(path)
    check_signature("inputs", _load_functions(path, None).inputs, draw_sizes(sizes, 1)[0])
    where = script.names.get("where")
    is_own = getattr(where, "__module__", None) == script.names["__name__"]  # and not torch's
    sources = {file: text for file, text in script.sources.items() if file.suffix == ".py"}
    size_sets = draw_sizes(sizes, count, where=where if is_own else None)
    return _Module(python_hash(sources, path.parent), size_sets)
