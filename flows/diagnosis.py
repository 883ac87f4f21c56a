"""Looks over this machine, the settings and the warehouse."""

import platform
from collections.abc import Callable, Iterator
from importlib import metadata
from typing import NamedTuple

from flows.op_weights import OP_WEIGHTS_NAME, read_op_weights
from flows.settings import SETTINGS_NAME, read_settings
from flows.workspace import find_file
from gpu_runner.backends import BACKENDS
from gpu_runner.devices import probe
from warehouse import record
from warehouse.home import Home
from warehouse.reading import reading
from workloads.errors import TilewrightError
from workloads.targets import identify

OK, ABSENT, BROKEN = "ok", "absent", "broken"

_PACKAGES = ("tilewright", "dagster", "duckdb", "triton", "hip-python", "cuda-bindings")


class Finding(NamedTuple):
    check: str
    status: str
    detail: str


def diagnose() -> Iterator[Finding]:
    yield Finding("python", OK, platform.python_version())
    for package in _PACKAGES:
        try:
            yield Finding(package, OK, metadata.version(package))
        except metadata.PackageNotFoundError:
            yield Finding(package, ABSENT, "not installed")
    for backend in BACKENDS:
        if isinstance(device := probe(backend), str):
            yield Finding(f"{backend} back end", BROKEN if backend == "cpu" else ABSENT, device)
        else:
            target = identify(device.arch, device.cu_count)
            detail = f"{device.name} is target {target}; {device.driver}; {device.compiler}"
            yield Finding(f"{backend} back end", OK, detail)
    home = Home.from_environment()
    readers: dict[str, Callable[..., object]] = {
        SETTINGS_NAME: read_settings,
        OP_WEIGHTS_NAME: read_op_weights,
    }
    for name, read in readers.items():
        if (path := find_file(home, name)) is None:
            yield Finding(name, ABSENT, "the defaults apply")
            continue
        try:
            read(path)
            yield Finding(name, OK, str(path))
        except TilewrightError as error:
            yield Finding(name, BROKEN, str(error))
    yield _warehouse(home)


def _warehouse(home: Home) -> Finding:
    try:
        with reading(home) as connection:
            [(version, rows)] = connection.execute(
                "SELECT (SELECT max(version) FROM schema_version), count(*) FROM results"
            ).fetchall()
    except TilewrightError as error:
        return Finding("warehouse", BROKEN, str(error))
    if not (home.database.exists() or record.files(home)):
        return Finding("warehouse", ABSENT, f"nothing is stored in {home.root} yet")
    return Finding("warehouse", OK, f"{home.root}: {rows:,} timings, schema version {version}")
