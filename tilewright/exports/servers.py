"""Exports a warehouse's timings of a server's kernels as the files of vLLM or SGLang."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING

from tilewright.core import servers
from tilewright.core.instances import Config, parse_config
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Variant
from tilewright.core.serving_layers import MOE_OP, Layer, split_problem
from tilewright.core.status import UNSAFE_STATUSES
from tilewright.exports import ExportedFamily, ExportOptions, FamilyData, Rendered
from tilewright.exports.server_files import TunedLayer, render_layers, times_by_layer, tune_layer
from tilewright.policy.policy import VariantPolicy
from tilewright.policy.policy_set import PolicySet

if TYPE_CHECKING:
    from tilewright.learning.family_timings import FamilyTimings


@dataclass(frozen=True)
class ServerFormat:
    """The library format of one server."""

    server: str

    def accepts(self, op: str, kernel: Config) -> bool:
        keys = servers.to_entry(kernel).keys()
        return op in (MOE_OP, "gemm") and {*servers.TILE_KEYS, "GROUP_SIZE_M"} <= keys

    def collect_inputs(self, policy: VariantPolicy, data: FamilyData) -> None:
        """Store nothing. After an upgrade the files must change, even if the policy stays."""

    def render_families(
        self, families: Sequence[ExportedFamily], options: ExportOptions
    ) -> Iterator[Rendered]:
        """Yield the files. Another kernel's timings serve only if there are none of this one."""
        title = servers.SERVER_TITLES[self.server]
        found = [(each, self._tuned_layers(each, data.timings)) for each, _, data in families]
        found = [(each, tuned) for each, tuned in found if tuned]
        own = [pair for pair in found if servers.server_of(pair[0].family) == self.server]
        if not found:
            return
        layers: dict[Layer, TunedLayer] = {}
        for policy_set, tuned_layers in own or found:
            if not own:
                yield _note(
                    f"These files come from timings of {policy_set.family}, which is not known to "
                    f"be {title}'s own kernel. Check them with `tilewright tune --serving "
                    f"{self.server} MODEL --check` before you serve with them."
                )
            for tuned in tuned_layers:
                if layers.setdefault(tuned.layer, tuned) is not tuned:
                    yield _note(
                        f"{policy_set.family} has {tuned.layer} too, and is left out. "
                        "Choose between the families with --family."
                    )
        target = families[0][0].target
        reported: Sequence[str | None] = [*families[0][2].devices] or [None]
        names = (servers.device_name(self.server, target, each) for each in reported)
        devices = [options.device_name] if options.device_name else list(filter(None, names))
        if devices:
            yield render_layers(self.server, layers.values(), devices)
        else:
            yield _note(
                f"{title}'s files are named after the device, and the results of {target.name} do "
                'not name it. Give --device-name, as in "NVIDIA H100 80GB HBM3".'
            )

    def _tuned_layers(self, policy_set: PolicySet, timings: "FamilyTimings") -> list[TunedLayer]:
        """Return the configs of each layer that has a file, from its newest version's timings."""
        if timings.op != MOE_OP and not servers.server_of(timings.family):
            return []
        columns = "age", "version", "problem", "config", "time_us"
        rows = (row for part in (timings.training, timings.audit) for row in part[columns].rows())
        versions: dict[Layer, str | None] = {}
        newest = []
        for _, version, key, config, time_us in sorted(rows, key=lambda row: row[0]):
            if not servers.reads_a_file((problem := parse_problem(key)).variant):
                continue
            if versions.setdefault(split_problem(problem)[0], version) == version:
                newest.append((problem, parse_config(config), time_us))
        unsafe = timings.failures.filter(timings.failures["status"].is_in(UNSAFE_STATUSES))
        barred = defaultdict(list)
        for key, config in unsafe["problem", "config"].rows():
            barred[parse_problem(key).variant].append(parse_config(config))

        def is_allowed(variant: Variant, config: Config) -> bool:
            policy = policy_set.policies.get(variant)
            if policy and policy.limits.max_configs and not _is_among(config, policy.kernels):
                return False
            return not _is_among(config, barred[variant])

        target = policy_set.target
        return [
            tune_layer(
                self.server,
                target,
                layer,
                times,
                versions[layer] or "",
                cache(partial(is_allowed, layer.problem(1).variant)),
            )
            for layer, times in times_by_layer(newest, target).items()
        ]


def _is_among(config: Config, listed: Iterable[Config]) -> bool:
    """Return whether a config is listed, where a listed one may leave out Triton's defaults."""
    entry = servers.to_entry(config)
    return any(servers.to_entry(each).items() <= entry.items() for each in listed)


def _note(sentence: str) -> Rendered:
    return Rendered({}, [sentence], [])


vllm, sglang = ServerFormat(servers.VLLM), ServerFormat(servers.SGLANG)
