"""Tunes or checks a model's layers on the Triton kernels of vLLM or SGLang."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tilewright.core import servers
from tilewright.core.errors import TilewrightError
from tilewright.core.files import atomic_write_text
from tilewright.core.instances import Instance
from tilewright.core.log import format_duration, log, pluralise
from tilewright.core.ops.gemm import SCALE_BLOCK
from tilewright.core.serving_layers import MOE_OP, USUAL_TOKENS, Experts, Layer, Linear
from tilewright.core.targets import usable_cores
from tilewright.exports.server_files import TunedLayer, folder_for, render_layers, tune_layer
from tilewright.exports.token_ranges import LayerTimes, TokenRanges
from tilewright.gpu_runner.journal import JournalTail
from tilewright.gpu_runner.server_kernels.provider import ServerProvider
from tilewright.serving.comparison import LayerComparison, Outcome, Times
from tilewright.serving.search import FURTHER_TIMINGS, TUNED_TOKENS, LayerSearch, time_afresh
from tilewright.suites.models import ModelLayer
from tilewright.tuning.rows import Row

if TYPE_CHECKING:
    from tilewright.tuning.session import Session

Uses = Mapping[Layer, Sequence[ModelLayer]]

_FAMILY_SUFFIXES = {MOE_OP: "fused_moe", "gemm": "block_fp8"}
# For the estimate, from an H100: one timing, and one core's compiling of a config's kernels.
_TIMING_S, _COMPILE_S = 0.007, 0.7


@dataclass(frozen=True)
class ServerRequest:
    server: str
    path: Path | None  # of the server's source, unless it is installed
    device_name: str | None
    out: Path
    budget: int  # timings for each layer
    check_only: bool
    checks_out: bool = False  # whether the files in `out` stand for those that are loaded today


def tune_triton_kernels(layers: Sequence[ModelLayer], request: ServerRequest) -> Outcome:
    """Time the layers that have a tuned file. Each family's files are written as it finishes."""
    server, by_op = request.server, _layers_by_op(layers, request.server)
    providers = [
        ServerProvider(f"{server}_{suffix}", server, op, request.path, request.device_name)
        for op, suffix in _FAMILY_SUFFIXES.items()
        if op in by_op
    ]
    for provider in providers:
        provider.installation.checked_driver(provider.op)
    from tilewright.tuning.session import open_workers  # needs torch, which is now known to exist

    outcome = Outcome([], [], [])
    with open_workers() as workers, tempfile.TemporaryDirectory(prefix="tilewright-") as scratch:
        folder = Path(scratch) if request.check_only else request.out / "timings"
        for provider in providers:
            provider.reported_name = workers.process.device.name
            journal = folder / f"{provider.name}.jsonl"
            with workers.session(provider, journal) as session:
                tuner = _FamilyTuner(provider, session, by_op[provider.op], request)
                ours = {} if request.check_only else tuner.tune(journal, outcome)
                outcome.layers.extend(tuner.compare(ours))
    return outcome


def _layers_by_op(
    layers: Sequence[ModelLayer], server: str
) -> dict[str, dict[Layer, list[ModelLayer]]]:
    """Return the layers that the server has a file for, each with its uses in the model."""
    by_op: dict[str, dict[Layer, list[ModelLayer]]] = defaultdict(dict)
    title, others = servers.SERVER_TITLES[server], []
    for use in layers:
        layer, problem = use.layer, use.layer.problem(1)
        if not servers.reads_a_file(problem.variant):
            others.append(f"{use.name} ({layer.dtype})")
            continue
        if server == servers.SGLANG and isinstance(layer, Experts) and layer.block != SCALE_BLOCK:
            raise TilewrightError(
                f"SGLang cannot divide block-fp8 experts into widths of {layer.width}, which is no "
                f"multiple of {SCALE_BLOCK}. Give a smaller --tp, or --ep."
            )
        # The linear kernel has no bias, which the server adds afterwards.
        layer = replace(layer, bias=False) if isinstance(layer, Linear) else layer
        by_op[problem.op].setdefault(layer, []).append(use)
    reason = (
        f"{title} reads no tuned Triton file for {', '.join(others)}. It has them for 16-bit and "
        "fp8 experts, and for block-fp8 linear layers. For the others, see --serving torch."
    )
    if not by_op:
        raise TilewrightError(f"There is nothing to tune. {reason}")
    if others:
        log.info(reason)
    return by_op


class _FamilyTuner:
    """Tunes and compares the layers that one kernel of the server runs."""

    def __init__(
        self, provider: ServerProvider, session: "Session", uses: Uses, request: ServerRequest
    ) -> None:
        self._provider, self._session, self._uses, self._request = provider, session, uses, request
        self._server, self._target = provider.server, session.target
        self._device = provider.device_name(session.target)
        self._version = session.device.versions[provider.name]

    def _measure(self, instances: Sequence[Instance], label: str) -> list[Row]:
        return self._session.measure(instances, True, label)

    def _file_name(self, layer: Layer) -> str:
        return servers.file_name(self._server, layer, self._device)

    def tune(self, journal: Path, outcome: Outcome) -> dict[Layer, TokenRanges]:
        """Search, and write the layers' files with those of other models that have their names."""
        from tilewright.tuning.session import describe_failure

        current = self._target.name, self._version
        rows = [
            r for r in JournalTail(journal).new_rows() if (r["target"], r["version"]) == current
        ]
        self._log_estimate(rows)
        search = LayerSearch(self._provider.family, self._target, self._measure, rows)
        search.run([*self._uses], self._request.budget)
        barred = search.barred()
        if failures := [row for (layer, _), row in barred.items() if layer in self._uses]:
            log.warning(
                f"Configs that gave a wrong answer, crashed or hung, and so are in no file: "
                f"{len(failures):,}. One is {describe_failure(failures[0])}."
            )

        def tuned(layer: Layer, times: LayerTimes) -> TunedLayer:
            rule = partial(self._provider.default, layer, target=self._target)
            return tune_layer(
                self._server,
                self._target,
                layer,
                times,
                self._version,
                lambda config: (layer, config) not in barred,
                TokenRanges.of_rule(rule),
                search.noise(layer),
            )

        names = set(map(self._file_name, self._uses))
        layers = [
            tuned(*pair) for pair in search.times().items() if self._file_name(pair[0]) in names
        ]
        rendered = render_layers(self._server, layers, [self._device], self._uses)
        for name, text in self._hiding_older_down_files(rendered.files).items():
            atomic_write_text(path := self._request.out / name, text)
            outcome.paths.append(path)
        for summary in rendered.summaries:
            log.info(summary)
        outcome.install_steps.extend(rendered.install_steps)
        return {each.layer: each.ranges for each in layers}

    def _hiding_older_down_files(self, files: Mapping[str, str]) -> dict[str, str]:
        """Add a `_down` copy of a file wherever SGLang would pair it with an earlier run's."""
        older = {path.name for path in self._request.out.glob("**/triton_*/*_down.json")}
        copies = {servers.down_file_name(name): text for name, text in files.items()}
        return {name: text for name, text in copies.items() if Path(name).name in older} | {**files}

    def _log_estimate(self, stored: Sequence[Row]) -> None:
        problems = [layer.problem(n) for layer in self._uses for n in TUNED_TOKENS]
        keys, count = {problem.key for problem in problems}, len(self._uses)
        done = sum(row["problem"] in keys for row in stored)
        timings = max(0, (self._request.budget + FURTHER_TIMINGS) * count - done)
        # The fewest tokens have builds of their own, and layers share most of theirs.
        configs = min(
            timings // 3, 2 * len(self._provider.family.configs(problems[-1], self._target))
        )
        seconds = timings * _TIMING_S + configs * _COMPILE_S / max(1, usable_cores() - 1)
        log.info(
            f"Tuning {pluralise(count, 'layer')} on {self._provider.name}, of "
            f"{self._provider.installation}: about {timings:,} timings, which take about "
            f"{format_duration(10 * max(1, round(seconds / 10)))} with an empty Triton cache."
        )

    def compare(self, ours: Mapping[Layer, TokenRanges]) -> list[LayerComparison]:
        """Time the default, today's file and ours again, side by side, at the usual counts."""
        instances = {
            layer: {n: self._compared(layer, n, ours.get(layer)) for n in USUAL_TOKENS}
            for layer in self._uses
        }
        rows = [row for by_tokens in instances.values() for row in by_tokens.values()]
        times = self._time_afresh(rows, "comparing")
        # Of many comparisons one may fail by chance, so a loss must show twice.
        doubted = [row for row in rows if Times(*map(times.get, row)).is_today_worse]
        if doubted := [row for row in doubted if all(map(times.get, row))]:
            times |= self._time_afresh(doubted, "confirming where today's file loses")
        return [
            LayerComparison.of(
                layer,
                self._uses[layer],
                {n: Times(*map(times.get, row)) for n, row in by_tokens.items()},
                has_file=any(default != today for default, today, *_ in by_tokens.values()),
                notes=self._notes(layer),
            )
            for layer, by_tokens in instances.items()
        ]

    def _time_afresh(self, rows: Sequence[Sequence[Instance]], step: str) -> dict[Instance, float]:
        from tilewright.tuning.session import describe_failure

        instances = [*dict.fromkeys(instance for row in rows for instance in row)]
        found = time_afresh(instances, self._measure, f"{self._provider.name}, {step}")
        failures = (row for row in found.values() if not isinstance(row, float))
        for row in {row["status"]: row for row in failures}.values():
            log.warning(describe_failure(row))
        return {instance: us for instance, us in found.items() if isinstance(us, float)}

    def _compared(self, layer: Layer, tokens: int, ours: TokenRanges | None) -> list[Instance]:
        file = self._file_in_out(layer) if self._request.checks_out else None
        configs = [
            self._provider.default(layer, tokens, self._target),
            self._provider.today(layer, tokens, self._target, file),
            *([ours(tokens)] if ours else []),
        ]
        return [Instance(layer.problem(tokens), self._provider.name, c) for c in configs]

    def _file_in_out(self, layer: Layer) -> Path | None:
        """Return the layer's file in `out`. Like SGLang, fall back to another Triton's folder."""
        out, name = self._request.out, self._file_name(layer)
        folders = [out / folder_for(self._server, layer, self._version)]
        folders += sorted(out.glob("configs/triton_*"), reverse=True)
        return next((folder / name for folder in folders if (folder / name).is_file()), None)

    def _notes(self, layer: Layer) -> list[str]:
        """Return what the reader of a layer's table must know about today's column."""
        request, file, notes = self._request, self._file_in_out(layer), []
        variable = servers.FOLDER_VARIABLES[self._server]
        if request.checks_out and not file:
            notes.append(f"{request.out} has no {self._file_name(layer)}.")
        elif request.check_only and file and not (request.checks_out or os.environ.get(variable)):
            notes.append(f"This is what the server loads. To check {request.out}, give --out.")
        driver = self._provider.installation.driver(self._target, self._device, dry=True)
        return notes + driver.untimed_files(layer)
