"""A daily run: one set of options, resolved for one date and target, and its rounds."""

import datetime as dt
import json
from collections import Counter
from collections.abc import Mapping
from copy import copy
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import polars as pl

from tilewright.core.errors import NewerFormatError, TilewrightError
from tilewright.core.files import (
    atomic_write_text,
    file_lock,
    format_header,
    read_document,
    remove_abandoned_parts,
)
from tilewright.core.instances import Instance
from tilewright.core.log import log
from tilewright.core.plans import Plan
from tilewright.core.status import Status
from tilewright.core.targets import Target
from tilewright.learning.model import GUIDE_EFFORT
from tilewright.sampling.daily.history import TimingHistory
from tilewright.sampling.daily.predictor import Predictor
from tilewright.sampling.daily.rounds import next_round
from tilewright.sampling.manifest import (
    MANIFEST_NAME,
    Round,
    damaged_manifest_error,
    read_rounds,
    write_rounds,
)
from tilewright.warehouse import queries, store
from tilewright.warehouse.reading import connect_readonly
from tilewright.workflows.daily.executors import family_versions
from tilewright.workflows.daily.history import stored_history
from tilewright.workflows.daily.journals import run_folder
from tilewright.workflows.daily.model_predictor import WarehousePredictor
from tilewright.workflows.daily.options import RunOptions
from tilewright.workflows.daily.replay import open_recording, recorded_target
from tilewright.workflows.daily.resolve import family_names, resolve_options
from tilewright.workflows.daily.run_log import record_failed_start
from tilewright.workflows.daily.same_as import earlier_instances
from tilewright.workflows.daily.search_space import SearchSpace, build_search_space, check_sweep
from tilewright.workflows.project import Project

RUN_VERSION = 1

# A guided round refits the model, so it trains on this many days and not on years.
_GUIDING_DAYS = 7


class DailyRun:
    """Resolves a run's options, and draws its rounds. A command or a Dagster run makes one.

    With `local`, the device must be reachable, and its software fixes the versions of the whole
    run. Without it, the run is planned for a machine whose versions are unknown. A run on a
    `branch` has a folder of its own, and uses neither the main history nor its models.
    """

    def __init__(
        self,
        project: Project,
        target: Target,
        date: dt.date,
        options: RunOptions,
        local: bool,
        branch: str | None = None,
    ) -> None:
        self.project, self.target, self.options, self.branch = project, target, options, branch
        self.recording = None
        versions: Mapping[str, str] = {}
        if options.replay:
            self.recording = open_recording(project, options, target)
            versions = self.recording.versions
            options = replace(options, replay=self.recording.digest)
        elif local:
            versions = family_versions(project, target, family_names(project, options))
        self.spec, self.problem_filter, self.notices = resolve_options(
            project,
            options,
            target,
            date,
            versions,
            self.recording.families if self.recording else (),
        )
        self._manifest_lock = project.home.lock(f"manifest-{target.name}")
        self._parsed_rounds: list[Round] = []
        self._parsed_state: object = None

    def on_date(self, date: dt.date) -> Self:
        """Return the same run for another date. Nothing that was resolved depends on the date."""
        run = copy(self)
        run.spec = replace(self.spec, date=date)
        return run

    @property
    def date(self) -> dt.date:
        return self.spec.date

    @property
    def folder(self) -> Path:
        return run_folder(self.project.home, self.target.name, self.date, self.branch)

    @property
    def manifest(self) -> Path:
        return self.folder / MANIFEST_NAME

    @property
    def resolved_file(self) -> Path:
        return self.folder / f"run-{self.spec.id}.json"

    @property
    def suspects_journal(self) -> Path:
        return self.folder / f"round-again-{self.spec.id}.jsonl"

    @property
    def suspects_plan(self) -> Path:
        return self.suspects_journal.with_suffix(".plan.json")

    def journal(self, number: int) -> Path:
        return self.folder / f"round-{number}.jsonl"

    @cached_property
    def search_space(self) -> SearchSpace:
        """The problems and candidates to sample from. Listing them can take seconds."""
        if self.spec.same_as:
            return earlier_instances(self.project.home, self.spec.same_as, self.problem_filter)
        build = self.recording.search_space if self.recording else build_search_space
        return build(self.problem_filter)

    def describe(self) -> dict[str, Any]:
        """Return what the options resolved to, from `resolved_file` once that is saved.

        A rerun that draws no round therefore never lists the problems. They are counted and not
        stored, since reading them back would cost as much as listing them.
        """
        if saved := self._read_resolved():
            return saved
        spaces = self.search_space.spaces
        return {
            **format_header("run", RUN_VERSION),
            **asdict(self.spec),
            "date": str(self.date),
            "options": asdict(self.options),
            "suites": [source.name for source in self.problem_filter.suites],
            "problems": {op: len(space.weights) for op, space in spaces.items()},
            "left_out": self.search_space.left_out,
            "notes": self.search_space.notes,
        }

    def save(self) -> None:
        """Write `resolved_file` beside the manifest, unless an earlier attempt has."""
        if not self._read_resolved():
            atomic_write_text(self.resolved_file, json.dumps(self.describe(), indent=1) + "\n")

    def _read_resolved(self) -> dict[str, Any] | None:
        """Return `resolved_file`, or None if it is absent or damaged and must be made again."""
        try:
            saved = read_document(self.resolved_file, "run", RUN_VERSION)
        except NewerFormatError:
            raise
        except TilewrightError:
            return None
        is_whole = all(isinstance(saved.get(k), dict) for k in ("problems", "left_out", "notes"))
        return saved if is_whole and "suites" in saved else None

    def rounds(self) -> dict[int, Round]:
        """Return this run's rounds so far, by their numbers in the day's manifest."""
        numbered = enumerate(self._day_rounds(), 1)
        rounds = [(number, round_) for number, round_ in numbered if round_.spec_id == self.spec.id]
        # An earlier run with more repeats may have left rounds beyond this one's.
        for (number, round_), kind in zip(rounds, self.spec.round_kinds, strict=False):
            if round_.kind != kind:
                raise damaged_manifest_error(self.manifest, f"round {number} should be {kind}")
        return dict(rounds[: len(self.spec.round_kinds)])

    def instances(self) -> list[Instance]:
        """Return the instances of all rounds so far, each as often as it is to be timed."""
        return [instance for round_ in self.rounds().values() for instance in round_.instances]

    def first_round(self) -> Round:
        """Return the run's first round, which is drawn if the manifest lacks it."""
        with file_lock(self._manifest_lock):
            if not self.rounds():
                self._draw_round()
        return next(iter(self.rounds().values()))

    def describe_round(self, number: int) -> str:
        rounds = self.rounds()
        position = list(rounds).index(number) + 1
        return f"Round {position} of {len(self.spec.round_kinds)} ({rounds[number].kind})"

    def outcomes(self) -> pl.DataFrame:
        """Return the day's stored rows at this run's versions."""
        with connect_readonly(self.project.home) as connection:
            rows = queries.day_outcomes(connection, self.target.name, self.date, self.branch)
        if not self.spec.versions:
            return rows
        run_version = pl.col("family").replace_strict(self.spec.versions, default=None)
        return rows.filter(pl.col("version") == run_version)

    def next_plan(self) -> tuple[int, Plan] | None:
        """Return the number and the untimed instances of the first unfinished round.

        The next round is drawn if all earlier ones are stored. None means that all are.
        """
        outcomes = self.outcomes()
        timed, passed = _keys(outcomes), _keys(outcomes.filter(status=Status.OK.value))
        with file_lock(self._manifest_lock):
            while True:
                rounds, repeat = self.rounds(), 1
                for number, round_ in rounds.items():
                    repeat += round_.kind == "repeat"
                    untimed = [i for i in round_.instances if timed[i.key] < repeat]
                    # What failed is not repeated: it would only time out or crash again.
                    if untimed := [i for i in untimed if repeat == 1 or i.key in passed]:
                        known_good = next((i for i in self.instances() if i.key in passed), None)
                        notes = self._notes(untimed, repeat)
                        return number, Plan(
                            self.date, self.target, tuple(untimed), notes, known_good, self.branch
                        )
                if len(rounds) == len(self.spec.round_kinds):
                    return None
                self._draw_round()

    def _notes(self, instances: list[Instance], repeat: int) -> dict[str, str]:
        """Return the notes of the instances' problems. The runner tells repeats apart by them."""
        problems = dict.fromkeys(instance.problem.key for instance in instances)
        notes = {key: note for key, note in self.describe()["notes"].items() if key in problems}
        if repeat == 1:
            return notes
        return {
            key: "; ".join(filter(None, (notes.get(key), f"repeat {repeat}"))) for key in problems
        }

    def _draw_round(self) -> None:
        """Choose the next round and add it to the manifest, whose lock the caller holds."""
        spec, rounds = self.spec, self._day_rounds()
        kind = spec.round_kinds[len(self.rounds())]
        if kind == "repeat":
            round_ = spec.round_of(kind, self.instances())
        elif kind == "same":
            round_ = spec.round_of(kind, self.search_space.instances)
        else:
            earlier = [r for r in rounds if _versions_agree(r.versions, spec.versions)]
            round_ = self._sample_round(kind, earlier)
        for abandoned in self.folder.glob(f".{MANIFEST_NAME}.*.part"):  # a sweep's is huge
            abandoned.unlink()
        remove_abandoned_parts(self.folder.glob(".*.part"))
        write_rounds(self.manifest, self.date, self.target, rounds := [*rounds, round_])
        self._parsed_rounds, self._parsed_state = rounds, _file_state(self.manifest)

    def _sample_round(self, kind: str, earlier: list[Round]) -> Round:
        home, target, spec = self.project.home, self.target.name, self.spec
        spaces = self.search_space.spaces
        if self.branch:
            return next_round(spec, spaces, earlier, TimingHistory(), Predictor())
        for source in self.problem_filter.suites:
            if source.entries and not self.rounds():
                weights = {p.key: weight for p, weight in source.load().weights.items() if weight}
                store.add_suite_weights(home, target, source.name, weights)

        def training_rows() -> pl.DataFrame:
            with connect_readonly(home) as connection:
                if kind == "guided":
                    rows = queries.recent_instances(connection, target, _GUIDING_DAYS)
                else:  # the audit must time the picks of the same policy that training will give
                    rows = queries.current_instances(connection, target)
            return rows.filter(pl.col("op").is_in(list(spaces)))

        history = stored_history(home, target, spec.versions)
        allows = self.problem_filter.allows_family
        families = {op: [*filter(allows, space.families)] for op, space in spaces.items()}
        effort = GUIDE_EFFORT if kind == "guided" else 1.0
        predictor = WarehousePredictor(
            self.project, self.target, families, spec.versions, training_rows, effort
        )
        return next_round(spec, spaces, earlier, history, predictor)

    def _day_rounds(self) -> list[Round]:
        """Return every round in the manifest. It is parsed again if another run has changed it."""
        if (state := _file_state(self.manifest)) != self._parsed_state:
            self._parsed_rounds, self._parsed_state = (
                read_rounds(self.manifest, self.date, self.target),
                state,
            )
        return self._parsed_rounds


def prepare_run(
    project: Project,
    target: str | None,
    date: dt.date,
    options: RunOptions,
    local: bool,
    yes: bool,
    branch: str | None = None,
) -> DailyRun:
    """Resolve a run for a command, and check all of its input before anything is written.

    `target` defaults to this machine's device, or a replayed table's. `yes` allows a long sweep.
    If a `local` run of the main history cannot start, that goes in the run log and the report.
    """
    try:
        if target:
            device = project.target(target)
        else:
            device = recorded_target(project, options) if options.replay else project.local_target()
        target = device.name
        _check_and_announce(run := DailyRun(project, device, date, options, local, branch), yes)
    except Exception as error:
        if local and not branch and record_failed_start(project.home, target, date, error):
            from tilewright.workflows.report import update_report

            update_report(project, create=True)
        raise
    return run


def _check_and_announce(run: DailyRun, yes: bool) -> None:
    for notice in run.notices:
        log.info(notice)
    if run.rounds():
        return
    same_as = run.spec.same_as
    action = (
        f"Taking the instances of {same_as}" if same_as else f"Sampling the {run.spec.tier} tier"
    )
    log.info(f"{action} for {run.date} on {run.target}")
    for reason, count in run.search_space.left_out.items():
        log.info(f"Left out: {count:,} {'instances' if same_as else 'problems'} that {reason}.")
    if run.spec.round_kinds[0] == "sweep":
        check_sweep(run.spec, run.search_space, yes)


def _keys(rows: pl.DataFrame) -> Counter[tuple[str, ...]]:
    return Counter(rows.select("problem", "family", "config").iter_rows())


def _file_state(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _versions_agree(first: Mapping[str, str], second: Mapping[str, str]) -> bool:
    """Compare the families that both name: a plan names none, and a run of one family few."""
    return all(second.get(family, version) == version for family, version in first.items())
