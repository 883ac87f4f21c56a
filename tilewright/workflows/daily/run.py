"""One request for one date and target: its rounds, and how much of them is done."""

import datetime as dt
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path

import polars as pl

from tilewright.core.files import file_lock
from tilewright.core.plans import Plan
from tilewright.core.status import Status
from tilewright.core.targets import Target
from tilewright.sampling.daily.candidate_pool import TimingHistory
from tilewright.sampling.daily.rounds import next_round
from tilewright.sampling.manifest import MANIFEST_NAME, Round, read_rounds, write_rounds
from tilewright.warehouse import queries, store
from tilewright.warehouse.loads import Load, read_load
from tilewright.warehouse.reading import connect_readonly
from tilewright.workflows.daily.executors import family_versions
from tilewright.workflows.daily.model_predictor import ModelPredictor
from tilewright.workflows.daily.replay import open_recording
from tilewright.workflows.daily.resolve import RunOptions, resolve_options
from tilewright.workflows.daily.search_space import SearchSpace, build_search_space
from tilewright.workflows.project import Project

# A guided round refits the model, so it learns from this many days and not from years.
_GUIDING_DAYS = 7


class DailyRun:
    """With `local`, the device must be within reach, and its software decides the versions."""

    def __init__(
        self, project: Project, target: Target, date: dt.date, request: RunOptions, local: bool
    ) -> None:
        self.project, self.target, self.date = project, target, date
        self.recording = None
        versions: Mapping[str, str] = {}
        if request.replay:
            self.recording = open_recording(project, Path(request.replay), target)
            versions = self.recording.versions
            request = replace(request, replay=self.recording.digest)
        elif local:
            versions = family_versions(project, target, request.family)
        resolved = resolve_options(project, request, target, date, versions)
        self.spec, self.problem_filter = resolved.spec, resolved.problem_filter
        self.notices = resolved.notices
        self.folder = project.home.run_folder(target.name, date)
        self.manifest = self.folder / MANIFEST_NAME
        self._manifest_lock = project.home.lock(f"manifest-{target.name}")
        self._loads: dict[tuple[Path, int], Load] = {}

    @cached_property
    def search_space(self) -> SearchSpace:
        return (self.recording.offer if self.recording else build_search_space)(self.problem_filter)

    def rounds(self) -> dict[int, Round]:
        """This request's rounds so far, by their number in the day's manifest."""
        numbered = enumerate(_manifest_rounds(self.manifest), 1)
        return {number: one for number, one in numbered if one.spec_id == self.spec.id}

    def first_round(self) -> Round:
        with file_lock(self._manifest_lock):
            if not self.rounds():
                self._draw_round([])
        return next(iter(self.rounds().values()))

    def describe_round(self, number: int) -> str:
        rounds = self.rounds()
        position = list(rounds).index(number) + 1
        return f"Round {position} of {len(self.spec.round_kinds)} ({rounds[number].kind})"

    def journal(self, number: int) -> Path:
        return self.folder / f"round-{number}.jsonl"

    def unstored(self) -> list[Load]:
        """What the runner has written for this day that is not all in the warehouse yet."""
        with connect_readonly(self.project.home) as connection:
            stored = queries.rows_by_source(connection, self.target.name, self.date)
        loads = []
        for path in sorted(self.folder.glob("round-*.jsonl")):
            data = path.read_bytes()
            if data.count(b"\n") > stored.get(str(path), 0):
                if (key := (path, len(data))) not in self._loads:
                    self._loads[key] = read_load(path, known={self.target.name: self.target})
                loads.append(self._loads[key])
        return loads

    def outcomes(self, unstored: list[pl.DataFrame] | None = None) -> pl.DataFrame:
        """The day's rows at this request's versions."""
        with connect_readonly(self.project.home, unstored or ()) as connection:
            rows = queries.day_outcomes(connection, self.target.name, self.date)
        if not self.spec.versions:
            return rows
        ours = pl.col("family").replace_strict(self.spec.versions, default=None)
        return rows.filter(pl.col("version") == ours)

    def next_plan(self, unstored: list[pl.DataFrame] | None = None) -> tuple[int, Plan] | None:
        """The untimed part of the first unfinished round, drawn if need be. None when all is done.

        `unstored` are validated loads that count as if they were in the warehouse.
        """
        outcomes = self.outcomes(unstored)
        done, worked = _keys(outcomes), _keys(outcomes.filter(status=Status.OK.value))
        with file_lock(self._manifest_lock):
            while True:
                rounds = self.rounds()
                for number, one in rounds.items():
                    if missing := tuple(i for i in one.instances if i.key not in done):
                        keys = {instance.problem.key for instance in missing}
                        notes = {
                            key: note
                            for key, note in self.search_space.notes.items()
                            if key in keys
                        }
                        ours = (i for each in rounds.values() for i in each.instances)
                        proven = next((i for i in ours if i.key in worked), None)
                        return number, Plan(self.date, self.target, missing, notes, proven)
                if len(rounds) == len(self.spec.round_kinds):
                    return None
                self._draw_round(unstored or [])

    def _draw_round(self, unstored: list[pl.DataFrame]) -> None:
        home, name = self.project.home, self.target.name
        spaces = self.search_space.spaces
        for source in self.problem_filter.suites:
            if source.entries:
                weights = {p.key: weight for p, weight in source.load().weights.items() if weight}
                store.add_suite_weights(home, name, source.name, weights)

        is_guided = self.spec.round_kinds[len(self.rounds())] == "guided"

        def instances() -> pl.DataFrame:
            with connect_readonly(home, unstored) as connection:
                if is_guided:
                    rows = queries.recent_instances(connection, name, _GUIDING_DAYS)
                else:  # the audit must time the picks of the very policy that training will give
                    rows = queries.current_instances(connection, name)
            return rows.filter(pl.col("op").is_in(list(spaces)))

        with connect_readonly(home, unstored) as connection:
            history = TimingHistory(queries.last_timed(connection, name, self.spec.versions))
        family = self.problem_filter.family
        families = [family] if family else list(self.spec.versions or self.project.families)
        advisor = ModelPredictor(self.project, self.target, families, instances)
        rounds = list(_manifest_rounds(self.manifest))
        current = [one for one in rounds if _same_versions(one.versions, self.spec.versions)]
        rounds.append(next_round(self.spec, spaces, current, history, advisor))
        for abandoned in self.folder.glob(f".{MANIFEST_NAME}.*.part"):  # a sweep's is huge
            abandoned.unlink()
        write_rounds(self.manifest, self.date, self.target, rounds)


def _keys(rows: pl.DataFrame) -> set[tuple[str, ...]]:
    return set(rows.select("problem", "family", "config").iter_rows())


def _manifest_rounds(path: Path) -> tuple[Round, ...]:
    """Parsed once for each state of the file, which another process may replace at any time."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return ()
    return _parsed_rounds(path, (status.st_ino, status.st_size, status.st_mtime_ns))


@lru_cache(maxsize=1)  # each asset of a run makes a Day of its own
def _parsed_rounds(path: Path, state: tuple[int, ...]) -> tuple[Round, ...]:
    return tuple(read_rounds(path))


def _same_versions(ours: Mapping[str, str], theirs: Mapping[str, str]) -> bool:
    """A plan for another machine has no versions, and a run of one family lacks some."""
    return all(theirs.get(family, version) == version for family, version in ours.items())
