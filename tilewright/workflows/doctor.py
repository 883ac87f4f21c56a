"""Looks over this machine, the settings, the fleet and the warehouse."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tilewright.core.errors import TilewrightError
from tilewright.gpu_runner.backends import BACKENDS
from tilewright.gpu_runner.batch_jobs.submitting import Launcher
from tilewright.gpu_runner.devices import probe_all
from tilewright.gpu_runner.fleet.broker import URL_VARIABLE, Broker
from tilewright.gpu_runner.fleet.muster import no_worker, usual_versions
from tilewright.gpu_runner.fleet.roster import Member, members
from tilewright.gpu_runner.fleet.terms import Terms, definitions
from tilewright.gpu_runner.self_test import ABSENT, BROKEN, OK, Finding, describe, software
from tilewright.warehouse import record
from tilewright.warehouse.home import Home
from tilewright.warehouse.reading import reading
from tilewright.workflows.daily.op_weights import OP_WEIGHTS_NAME, read_op_weights
from tilewright.workflows.project import Project, find_file
from tilewright.workflows.settings import SETTINGS_NAME

_NO_FILE = "the defaults apply"


def diagnose() -> Iterator[Finding]:
    yield from software("dagster", "duckdb", "celery")
    for backend in BACKENDS:
        is_present = backend == "cpu" or _has_device(backend)
        for device in probe_all(backend):
            if isinstance(device, str):
                yield Finding(f"{backend} back end", BROKEN if is_present else ABSENT, device)
            else:
                yield Finding(f"{backend} back end", OK, describe(device))
    home = Home.from_environment()
    yield _op_weights(home)
    try:
        project = Project.open(home)
        findings = [*_families(project), *_launchers(project), *_fleet(project)]
    except TilewrightError as error:
        yield Finding(SETTINGS_NAME, BROKEN, str(error))
    else:
        path = find_file(home, SETTINGS_NAME)
        yield Finding(SETTINGS_NAME, OK if path else ABSENT, str(path or _NO_FILE))
        yield from findings
    yield _warehouse(home)


def _op_weights(home: Home) -> Finding:
    if not (path := find_file(home, OP_WEIGHTS_NAME)):
        return Finding(OP_WEIGHTS_NAME, ABSENT, _NO_FILE)
    try:
        read_op_weights(path)
    except TilewrightError as error:
        return Finding(OP_WEIGHTS_NAME, BROKEN, str(error))
    return Finding(OP_WEIGHTS_NAME, OK, str(path))


def _families(project: Project) -> Iterator[Finding]:
    here = _backends_timed_here(project)
    for name, own in project.families.own.items():
        try:
            parts = [f"{own.family.op} on {', '.join(own.backends)}"]
            parts += [f"version {own.version(each)}" for each in own.backends if each in here]
            yield Finding(f"family {name}", OK, "; ".join(parts))
        except TilewrightError as error:
            yield Finding(f"family {name}", BROKEN, str(error))


def _backends_timed_here(project: Project) -> set[str]:
    """Only for these need a user's program or compiler be on this machine."""
    elsewhere = {
        project.target(name).backend
        for name, settings in project.settings.targets.items()
        if settings.fleet or settings.launcher
    }
    return {name for name in BACKENDS if name not in elsewhere and _has_device(name)}


def _has_device(backend: str) -> bool:
    return not all(isinstance(each, str) for each in probe_all(backend))


def _launchers(project: Project) -> Iterator[Finding]:
    for name, settings in project.settings.targets.items():
        if settings.launcher:
            try:
                program = Launcher(settings.launcher, project.settings_folder).program()
                yield Finding(f"launcher of {name}", OK, program)
            except TilewrightError as error:
                yield Finding(f"launcher of {name}", BROKEN, str(error))


def _fleet(project: Project) -> Iterator[Finding]:
    on_fleet = [name for name, settings in project.settings.targets.items() if settings.fleet]
    if not (on_fleet or os.environ.get(URL_VARIABLE)):
        yield Finding("broker", ABSENT, f"{URL_VARIABLE} is not set")
        return
    try:
        broker = Broker.from_environment()
        everyone = members(broker)
    except TilewrightError as error:
        yield Finding("broker", BROKEN, str(error))
        return
    yield Finding("broker", OK, str(broker))
    for name in sorted({*on_fleet, *(member.target for member in everyone)}):
        present = [member for member in everyone if member.target == name]
        if not present:
            yield Finding(f"workers of {name}", BROKEN, str(no_worker(broker, name, {})))
        elif name in on_fleet:
            yield from _workers(project, name, present)
        else:
            unused = f"unused until [targets.{name}] has fleet = true"
            yield from (_worker(member, OK, unused) for member in present)


def _workers(project: Project, name: str, present: Sequence[Member]) -> Iterator[Finding]:
    target = project.target(name)
    terms = Terms(target, definitions(project.families, target))
    terms = replace(terms, versions=usual_versions(terms, present))
    for member in present:
        objection = terms.objection(member)
        state = objection or ("busy" if member.shard else "idle")
        yield _worker(member, BROKEN if objection else OK, state)


def _worker(member: Member, status: str, state: str) -> Finding:
    parts = (f"target {member.target}", member.equipment, state)
    return Finding(f"worker {member.name}", status, "; ".join(filter(None, parts)))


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
