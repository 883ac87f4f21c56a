"""A daily run: one set of options, resolved for one date and target, and its rounds."""

import datetime as dt
import json
from collections.abc import Mapping
from copy import copy
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import polars as pl

from tilewright.core.files import atomic_write_text, file_lock, format_header, read_document
from tilewright.core.instances import Instance
from tilewright.core.log import log
from tilewright.core.plans import Plan
from tilewright.core.status import Status
from tilewright.core.targets import Target
from tilewright.sampling.daily.candidate_pool import TimingHistory
from tilewright.sampling.daily.rounds import next_round
from tilewright.sampling.manifest import MANIFEST_NAME, Round, read_rounds, write_rounds
from tilewright.warehouse import queries, store
from tilewright.warehouse.reading import connect_readonly
from tilewright.workflows.daily.executors import family_versions
from tilewright.workflows.daily.model_predictor import ModelPredictor
from tilewright.workflows.daily.options import RunOptions
from tilewright.workflows.daily.replay import open_recording
from tilewright.workflows.daily.resolve import resolve_options
from tilewright.workflows.daily.search_space import SearchSpace, build_search_space, check_sweep
from tilewright.workflows.project import Project

RUN_VERSION = 1

# A guided round refits the model, so it trains on this many days and not on years.
_GUIDING_DAYS = 7


class DailyRun:
    """Resolves a run's options, and draws its rounds. A command or a Dagster run makes one.

    With `local`, the device must be reachable, and its software fixes the versions of the whole
    run. Without it, the run is planned for a machine whose versions are unknown.
    """

    def __init__(
        self, project: Project, target: Target, date: dt.date, options: RunOptions, local: bool
    ) -> None:
        self.project, self.target, self.options = project, target, options
        self.recording = None
        versions: Mapping[str, str] = {}
        if options.replay:
            self.recording = open_recording(project, Path(options.replay), target)
            versions = self.recording.versions
            options = replace(options, replay=self.recording.digest)
        elif local:
            versions = family_versions(project, target, options.family)
        self.spec, self.problem_filter, self.notices = resolve_options(
            project, options, target, date, versions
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
        return self.project.home.run_folder(self.target.name, self.date)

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
        build = self.recording.search_space if self.recording else build_search_space
        return build(self.problem_filter)

    def describe(self) -> dict[str, Any]:
        """Return what the options resolved to, from `resolved_file` once that is saved.

        A rerun that draws no round therefore never lists the problems. They are counted and not
        stored, since reading them back would cost as much as listing them.
        """
        if self.resolved_file.exists():
            return read_document(self.resolved_file, "run", RUN_VERSION)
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
        if not self.resolved_file.exists():
            atomic_write_text(self.resolved_file, json.dumps(self.describe(), indent=1) + "\n")

    def rounds(self) -> dict[int, Round]:
        """Return this run's rounds so far, by their numbers in the day's manifest."""
        numbered = enumerate(self._day_rounds(), 1)
        return {number: round_ for number, round_ in numbered if round_.spec_id == self.spec.id}

    def instances(self) -> list[Instance]:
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
            rows = queries.day_outcomes(connection, self.target.name, self.date)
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
                rounds = self.rounds()
                for number, round_ in rounds.items():
                    if untimed := tuple(i for i in round_.instances if i.key not in timed):
                        problems = {instance.problem.key for instance in untimed}
                        notes = {k: v for k, v in self.describe()["notes"].items() if k in problems}
                        known_good = next((i for i in self.instances() if i.key in passed), None)
                        return number, Plan(self.date, self.target, untimed, notes, known_good)
                if len(rounds) == len(self.spec.round_kinds):
                    return None
                self._draw_round()

    def _draw_round(self) -> None:
        """Choose the next round and add it to the manifest, whose lock the caller holds."""
        home, target, spec = self.project.home, self.target.name, self.spec
        spaces, drawn = self.search_space.spaces, len(self.rounds())
        for source in self.problem_filter.suites:
            if source.entries and not drawn:
                weights = {p.key: weight for p, weight in source.load().weights.items() if weight}
                store.add_suite_weights(home, target, source.name, weights)

        def training_rows() -> pl.DataFrame:
            with connect_readonly(home) as connection:
                if spec.round_kinds[drawn] == "guided":
                    rows = queries.recent_instances(connection, target, _GUIDING_DAYS)
                else:  # the audit must time the picks of the same policy that training will give
                    rows = queries.current_instances(connection, target)
            return rows.filter(pl.col("op").is_in(list(spaces)))

        with connect_readonly(home) as connection:
            history = TimingHistory(queries.last_timed(connection, target, spec.versions))
        family = self.problem_filter.family
        families = [family] if family else list(spec.versions or self.project.families)
        predictor = ModelPredictor(self.project, self.target, families, training_rows)
        rounds = self._day_rounds()
        earlier = [round_ for round_ in rounds if _versions_agree(round_.versions, spec.versions)]
        rounds = [*rounds, next_round(spec, spaces, earlier, history, predictor)]
        for abandoned in self.folder.glob(f".{MANIFEST_NAME}.*.part"):  # a sweep's is huge
            abandoned.unlink()
        write_rounds(self.manifest, self.date, self.target, rounds)
        self._parsed_rounds, self._parsed_state = rounds, _file_state(self.manifest)

    def _day_rounds(self) -> list[Round]:
        """Return every round in the manifest. It is parsed again if another run has changed it."""
        if (state := _file_state(self.manifest)) != self._parsed_state:
            self._parsed_rounds, self._parsed_state = read_rounds(self.manifest), state
        return self._parsed_rounds


def prepare_run(
    project: Project, target: str | None, date: dt.date, options: RunOptions, local: bool, yes: bool
) -> DailyRun:
    """Resolve a run for a command, and check all of its input before anything is written.

    `target` defaults to this machine's device. `yes` allows a sweep that takes over a day.
    """
    device = project.target(target) if target else project.local_target()
    run = DailyRun(project, device, date, options, local)
    for notice in run.notices:
        log.info(notice)
    if not run.rounds():
        log.info(f"Sampling the {run.spec.tier} tier for {date} on {device}")
        for reason, count in run.search_space.left_out.items():
            log.info(f"Left out: {count:,} problems that {reason}.")
        if run.spec.budget is None:
            check_sweep(run.spec, run.search_space, yes)
    return run


def _keys(rows: pl.DataFrame) -> set[tuple[str, ...]]:
    return set(rows.select("problem", "family", "config").iter_rows())


def _file_state(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _versions_agree(first: Mapping[str, str], second: Mapping[str, str]) -> bool:
    """Compare the families that both name: a plan names none, and a run of one family few."""
    return all(second.get(family, version) == version for family, version in first.items())
