"""Finds a server's source, and refuses a release whose kernels cannot be driven."""

import importlib.util
import json
import pkgutil
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from tilewright.core import servers
from tilewright.core.errors import TilewrightError
from tilewright.core.files import stable_hash
from tilewright.core.instances import Config
from tilewright.core.serving_layers import MOE_OP, Experts, Layer, Linear
from tilewright.core.targets import BUILT_IN_TARGETS, Target

if TYPE_CHECKING:
    from tilewright.gpu_runner.server_kernels.driver import ServerDriver, Tables

_DRIVERS = {servers.VLLM: "vllm:VllmDriver", servers.SGLANG: "sglang:SglangDriver"}
_TESTED_RELEASES = {servers.VLLM: "0.36.0", servers.SGLANG: "1.0.1"}
# Small layers whose dry launches show whether a release can be driven.
_PROBES: dict[str, list[Layer]] = {
    MOE_OP: [Experts(4, 2, 128, 128), Experts(4, 2, 128, 128, "fp8", "block")],
    "gemm": [Linear(128, 128, "fp8", "block")],
}


@dataclass(frozen=True)
class Installation:
    """A server's package on disk: installed, or unpacked from its wheel."""

    server: str
    folder: Path

    @classmethod
    def find(cls, server: str, path: Path | None = None) -> Self:
        """Return the package at `path` or in it, or else the one that Python would import."""
        if path:
            folders = [path / server, path / "python" / server, path]
        else:
            spec = importlib.util.find_spec(server)
            folders = [*map(Path, (spec and spec.submodule_search_locations) or ())]
        for folder in map(Path.resolve, folders):
            if folder.name == server and (folder / "__init__.py").is_file():
                return cls(server, folder)
        title = servers.SERVER_TITLES[server]
        cause = (
            f"{path} is no folder with {title}'s package" if path else f"{title} is not installed"
        )
        raise TilewrightError(
            f"{cause}. Its own kernels are what is timed, so run this where it is installed. Or "
            f"unpack its wheel (pip download --no-deps {server} && unzip {server}-*.whl -d FOLDER) "
            "and give that folder to --server-path, or as the family's path."
        )

    @cached_property
    def release(self) -> str:
        with suppress(OSError):
            text = (self.folder / "_version.py").read_text(errors="replace")
            if match := re.search(r"""(?m)^__version__ = [\w =]*['"]([\w.+!-]+)['"]""", text):
                return match[1]
        return "unknown"

    def __str__(self) -> str:
        release = "of an unknown release" if self.release == "unknown" else self.release
        return f"{servers.SERVER_TITLES[self.server]} {release}"

    def fingerprint(self, op: str) -> str:
        """Return the release, and a hash of the kernel's file, since users patch that."""
        driver = self.checked_driver(op)
        module = driver.moe if op == MOE_OP else driver.linear
        return f"{self.server}-{self.release}.{stable_hash(Path(module.__file__).read_bytes())[:8]}"

    def driver(self, target: Target, device_name: str = "", dry: bool = False) -> "ServerDriver":
        return _open_driver(self, target, device_name, dry)

    def checked_driver(self, op: str) -> "ServerDriver":
        """Return a dry driver, or raise if it cannot launch this op's kernel. No GPU is needed."""
        return _checked_driver(self, op)

    def chosen_config(
        self, layer: Layer, tokens: int, target: Target, device_name: str | None, file: Path | None
    ) -> Config:
        """Return what the server would launch on the named device, or with None, its default.

        `file` takes the place of the one that it finds today.
        """
        driver = self.driver(target, device_name or "", dry=True)
        advice = f"Is {file or 'the file for that layer'} damaged?"
        with self.explaining(f"fails to look up a config for {layer}", advice):
            tables = self._read_tables(file) if file else [] if device_name is None else None
            entry = driver.chosen_entry(layer, tokens, tables)
            if not all(isinstance(value, int) for value in entry.values()):
                raise ValueError(f"{dict(entry)} has a value that is no whole number")
        return servers.to_config(entry, layer, target)

    def _read_tables(self, file: Path) -> "Tables":
        """Read a file and any `_down` file beside it, as strictly as the server would."""
        down = file.with_name(servers.down_file_name(file.name))
        dropped = "triton_version" if self.server == servers.VLLM and "E=" in file.name else None
        documents = (json.loads(path.read_text()) for path in (file, down) if path.is_file())
        return [{int(k): entry for k, entry in each.items() if k != dropped} for each in documents]

    @contextmanager
    def explaining(self, failure: str, advice: str) -> Iterator[None]:
        """Turn whatever the server's code raises into an error that names its release."""
        try:
            yield
        except Exception as error:
            cause = f"{type(error).__name__}: {error}".rstrip(": .")
            raise TilewrightError(
                f"{self}, in {self.folder}, {failure} ({cause}). {advice}"
            ) from error


@cache
def _open_driver(
    where: Installation, target: Target, device_name: str, dry: bool
) -> "ServerDriver":
    try:
        kind = pkgutil.resolve_name(f"{__package__}.{_DRIVERS[where.server]}")
    except ModuleNotFoundError as error:
        raise TilewrightError(
            f"The kernels of {where} need torch and Triton, and {error.name} is not installed."
        ) from error
    driver: ServerDriver = kind(where.folder, target, device_name, dry)
    return driver


@cache
def _checked_driver(where: Installation, op: str) -> "ServerDriver":
    target = BUILT_IN_TARGETS["h100"]
    driver = where.driver(target, dry=True)
    kernel = "fused-MoE" if op == MOE_OP else "block-fp8 linear"
    advice = f"Tilewright is tested with {_TESTED_RELEASES[where.server]}."
    with where.explaining(f"has a {kernel} kernel that Tilewright cannot drive", advice):
        for layer in _PROBES[op]:
            entry = {**driver.chosen_entry(layer, 3, tables=[]), "GROUP_SIZE_M": 7}
            driver.launches.clear()
            driver.launch(entry, driver.operands(layer, 3, "cpu"))
            if {launch.get("GROUP_SIZE_M") for launch in driver.launches} != {7}:
                raise ValueError("it does not launch the config that it is given")
    return driver
