"""The checks of `doctor`: this machine, the settings, the fleet and the warehouse."""

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tilewright.core.errors import TilewrightError, retry_if_damaged
from tilewright.core.files import remove_abandoned_parts
from tilewright.gpu_runner.backends import BACKENDS
from tilewright.gpu_runner.batch_jobs import BatchSubmitter
from tilewright.gpu_runner.devices import probe_devices
from tilewright.gpu_runner.fleet.broker import BROKER_URL_VARIABLE, Broker
from tilewright.gpu_runner.fleet.discovery import (
    WorkerRequirements,
    family_definitions,
    majority_versions,
    no_worker_error,
)
from tilewright.gpu_runner.fleet.protocol import WorkerInfo, list_workers
from tilewright.gpu_runner.kernels.sources import cache_folder
from tilewright.gpu_runner.self_test import (
    ABSENT,
    BROKEN,
    OK,
    Diagnostic,
    describe_device,
    software_versions,
)
from tilewright.gpu_runner.settings_file import SETTINGS_NAME
from tilewright.warehouse import record
from tilewright.warehouse.home import Home
from tilewright.warehouse.reading import connect_readonly
from tilewright.workflows.daily.resolve import OP_WEIGHTS_NAME, read_op_weights
from tilewright.workflows.project import Project, find_file

_NO_FILE = "the defaults apply"


def diagnose() -> Iterator[Diagnostic]:
    yield from software_versions("dagster", "duckdb", "celery")
    for backend in BACKENDS:
        is_present = backend == "cpu" or _has_device(backend)
        for device in probe_devices(backend):
            if isinstance(device, str):
                yield Diagnostic(f"{backend} back end", BROKEN if is_present else ABSENT, device)
            else:
                yield Diagnostic(f"{backend} back end", OK, describe_device(device))
    home = Home.from_environment()
    yield _op_weights(home)
    try:
        project = Project.open(home)
        diagnostics = [*_families(project), *_launchers(project), *_fleet(project)]
    except TilewrightError as error:
        yield Diagnostic(SETTINGS_NAME, BROKEN, str(error))
    else:
        path = find_file(home, SETTINGS_NAME)
        yield Diagnostic(SETTINGS_NAME, OK if path else ABSENT, str(path or _NO_FILE))
        yield from diagnostics
    yield from _warehouse(home)


def _op_weights(home: Home) -> Diagnostic:
    if not (path := find_file(home, OP_WEIGHTS_NAME)):
        return Diagnostic(OP_WEIGHTS_NAME, ABSENT, _NO_FILE)
    try:
        read_op_weights(path)
    except TilewrightError as error:
        return Diagnostic(OP_WEIGHTS_NAME, BROKEN, str(error))
    return Diagnostic(OP_WEIGHTS_NAME, OK, str(path))


def _families(project: Project) -> Iterator[Diagnostic]:
    local_backends = _backends_timed_here(project)
    for name, provider in project.families.providers.items():
        try:
            parts = [f"{provider.family.op} on {', '.join(provider.backends)}"]
            parts += [
                f"version {provider.version(each)}"
                for each in provider.backends
                if each in local_backends
            ]
            yield Diagnostic(f"family {name}", OK, "; ".join(parts))
        except TilewrightError as error:
            yield Diagnostic(f"family {name}", BROKEN, str(error))


def _backends_timed_here(project: Project) -> set[str]:
    """Return the back ends that this machine times itself, and so needs users' programs for."""
    elsewhere = {
        project.target(name).backend
        for name, settings in project.settings.targets.items()
        if settings.fleet or settings.launcher
    }
    return {name for name in BACKENDS if name not in elsewhere and _has_device(name)}


def _has_device(backend: str) -> bool:
    return not all(isinstance(each, str) for each in probe_devices(backend))


def _launchers(project: Project) -> Iterator[Diagnostic]:
    for name, settings in project.settings.targets.items():
        if settings.launcher:
            try:
                program = BatchSubmitter(settings.launcher, project.settings_folder).find_program()
                yield Diagnostic(f"launcher of {name}", OK, program)
            except TilewrightError as error:
                yield Diagnostic(f"launcher of {name}", BROKEN, str(error))


def _fleet(project: Project) -> Iterator[Diagnostic]:
    on_fleet = [name for name, settings in project.settings.targets.items() if settings.fleet]
    if not (on_fleet or os.environ.get(BROKER_URL_VARIABLE)):
        yield Diagnostic("broker", ABSENT, f"{BROKER_URL_VARIABLE} is not set")
        return
    try:
        broker = Broker.from_environment()
        workers = list_workers(broker)
    except TilewrightError as error:
        yield Diagnostic("broker", BROKEN, str(error))
        return
    yield Diagnostic("broker", OK, str(broker))
    for name in sorted({*on_fleet, *(worker.target for worker in workers)}):
        present = [worker for worker in workers if worker.target == name]
        if not present:
            yield Diagnostic(f"workers of {name}", BROKEN, str(no_worker_error(broker, name, {})))
        elif name in on_fleet:
            yield from _workers(project, name, present)
        else:
            unused = f"unused until [targets.{name}] has fleet = true"
            yield from (_worker(worker, OK, unused) for worker in present)


def _workers(project: Project, name: str, present: Sequence[WorkerInfo]) -> Iterator[Diagnostic]:
    target = project.target(name)
    requirements = WorkerRequirements(target, family_definitions(project.families, target))
    requirements = replace(requirements, versions=majority_versions(requirements, present))
    for worker in present:
        mismatch = requirements.why_unsuitable(worker)
        state = mismatch or ("busy" if worker.shard else "idle")
        yield _worker(worker, BROKEN if mismatch else OK, state)


def _worker(worker: WorkerInfo, status: str, state: str) -> Diagnostic:
    parts = (f"target {worker.target}", worker.device_summary, state)
    return Diagnostic(f"worker {worker.name}", status, "; ".join(filter(None, parts)))


def _warehouse(home: Home) -> Iterator[Diagnostic]:
    """Check every file of the record and every block of the database, and remove leftovers."""
    remove_abandoned_parts(itertools.chain(home.partial_files(), cache_folder().rglob(".*.part")))
    problems = record.find_damage(home) + [
        f"{home.record / name} is missing. Restore it from a backup, or run `tilewright rebuild` "
        "to go on without its rows."
        for name in record.lost_files(home)
    ]
    try:
        # A damaged database is not built again from a record that is damaged too.
        description = "" if problems else _scan_database(home)
    except TilewrightError as error:
        problems.append(str(error))
    if problems:
        yield from (Diagnostic("warehouse", BROKEN, problem) for problem in problems)
    elif home.database.exists() or record.list_files(home):
        yield Diagnostic("warehouse", OK, description)
    else:
        yield Diagnostic("warehouse", ABSENT, f"nothing is stored in {home.root} yet")


@retry_if_damaged
def _scan_database(home: Home) -> str:
    """Read every value, so that DuckDB checks each block's checksum, and describe the database."""
    with connect_readonly(home) as connection:
        tables = "SELECT table_name FROM duckdb_tables() WHERE database_name = 'stored'"
        for (table,) in connection.execute(tables).fetchall():
            connection.execute(f"SELECT max(hash(COLUMNS(*))) FROM {table}").fetchall()
        [(version, rows)] = connection.execute(
            "SELECT (SELECT max(version) FROM schema_version), count(*) FROM results"
        ).fetchall()
    return f"{home.root}: {rows:,} timings, schema version {version}"
