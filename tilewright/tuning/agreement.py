"""Finds the configs whose outputs disagree with the others'.

There is no reference, so each tensor that the kernel writes is put to a vote. A config that
differs from the majority is wrong, unless the difference looks like one of layout, as with a buffer
of partial sums. Such a tensor is no longer compared.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch

from tilewright.core.instances import Config
from tilewright.gpu_runner.autotuned.outputs import relative_error, tolerance_for
from tilewright.tuning.scratch import ScratchArguments, bits

_MAX_GROUPS = 5  # of different results; each holds a copy of the tensor
_MARKER = 0.375  # shows what a launch overwrites. Unlike NaN, it is a harmless input
_STRAY_SHARE = 1 / 16  # of the elements; so many may look unwritten by chance
_TIE_SHARE = 0.01  # of integers that come from floats; rounding and ties may change so many

# Launches a config on the scratch arguments, and calls the function while its outputs are there.
Launcher = Callable[[Config, Callable[[], object]], object]


@dataclass
class TensorRoles:
    """What earlier sizes have shown about a kernel's tensors, by argument name."""

    are_compared: bool = True
    written: set[str] = field(default_factory=set)
    only_read: set[str] = field(default_factory=set)
    config_dependent: set[str] = field(default_factory=set)
    launched: set[Config] = field(default_factory=set)  # configs whose writes are in `written`


@dataclass
class _Group:
    """Configs that agree on a tensor, and the first one's result."""

    result: Any
    configs: list[Config]


class OutputVote:
    """Compares the outputs of configs on one call."""

    def __init__(self, scratch: ScratchArguments, launch: Launcher, roles: TensorRoles) -> None:
        self._scratch, self._launch, self._roles = scratch, launch, roles
        self._tolerance = tolerance_for(list(scratch.tensors.values()))
        self._groups: dict[str, list[_Group]] = {}
        self._footprints: dict[Config, dict[str, Any]] = {}
        self._has_noted_writes = False
        self.voters: list[Config] = []

    @property
    def written(self) -> list[str]:
        return [name for name in self._scratch.tensors if name in self._roles.written]

    @property
    def written_integers(self) -> list[str]:
        """What is always restored, since a counter that grew could send a store out of bounds."""
        return [n for n in self.written if not self._scratch.tensors[n].is_floating_point()]

    @property
    def is_split(self) -> bool:
        return any(len(groups) > 1 for groups in self._groups.values())

    @cached_property
    def is_repeatable(self) -> bool:
        """Whether a second launch leaves the first one's results, so no float need be undone."""
        tensors, results, changed = self._scratch.tensors, dict[str, Any](), list[bool]()

        def save() -> None:
            results.update({name: bits(tensors[name]).clone() for name in self.written})

        def compare() -> None:
            changed.extend(not torch.equal(bits(tensors[n]), old) for n, old in results.items())

        self._run(self.voters[0], save)
        self._scratch.reset(self.written_integers)
        self._launch(self.voters[0], compare)
        return not any(changed)

    def add(self, config: Config) -> None:
        """Launch a config, and note what it wrote."""
        is_first = not self.voters or (len(self.voters) == 1 and not self.written)  # to write
        if is_first and not self._scratch.in_place:  # a user's own inputs are never marked
            self._replace_stale_answers(config)
        self._run(config, lambda: self._record(config))
        self.voters.append(config)

    def wrong_configs(self) -> dict[Config, str]:
        """Return each config that is outvoted, with the reason."""
        wrong: dict[Config, str] = {}
        for name, groups in list(self._groups.items()):
            majority, *others = sorted(groups, key=lambda group: -len(group.configs))
            if any(self._differs_in_layout(name, other, majority) for other in others):
                self._stop_comparing(name)
            elif 2 * len(majority.configs) > len(self.voters):
                for other in others:
                    error = self._error(name, other.result, majority.result)
                    reason = (
                        f"its {name} differs from that of {len(majority.configs)} other configs "
                        f"(relative error {error:.3g})"
                    )
                    wrong |= dict.fromkeys(other.configs, reason)
        self._footprints.clear()
        return wrong

    def undecided(self) -> dict[str, tuple[Config, Config]]:
        """Return the tensors on which no result has a majority, each with two configs that differ.

        Call this after `wrong_configs`, which leaves out those that differ only in layout.
        """
        return {
            name: (groups[0].configs[0], groups[1].configs[0])
            for name, groups in self._groups.items()
            if len(groups) > 1 and all(2 * len(each.configs) <= len(self.voters) for each in groups)
        }

    def _run(
        self, config: Config, inspect: Callable[[], object], marked: Iterable[str] = ()
    ) -> None:
        """Launch on the initial values, but with the marker in the tensors that are `marked`."""
        self._scratch.reset(self.written)
        for name in marked:
            self._scratch.tensors[name].fill_(_MARKER)
        self._launch(config, inspect)

    def _note_writes(self, config: Config) -> None:
        """Look at each config once, and at each call, whose flags or values may add an output."""
        if config not in self._roles.launched or not self._has_noted_writes:
            self._has_noted_writes = True
            unknown = self._scratch.tensors.keys() - self._roles.written
            self._roles.written.update(filter(self._scratch.has_changed, unknown))
            self._roles.launched.add(config)

    def _record(self, config: Config) -> None:
        self._note_writes(config)
        compared = self.written if self._roles.are_compared else ()
        for name in set(compared) - self._roles.config_dependent:
            if name not in self._groups:  # the earlier voters left it alone
                untouched = _Group(self._scratch.initial[name], list(self.voters))
                self._groups[name] = [untouched] if self.voters else []
            result, groups = self._scratch.tensors[name], self._groups[name]
            if group := next((g for g in groups if self._agree(name, result, g.result)), None):
                group.configs.append(config)
            elif len(groups) < _MAX_GROUPS:
                groups.append(_Group(result.clone(), [config]))
            else:
                self._stop_comparing(name)

    def _stop_comparing(self, name: str) -> None:
        self._roles.config_dependent.add(name)
        del self._groups[name]

    def _replace_stale_answers(self, config: Config) -> None:
        """Fill with the marker each output that holds the right answer already.

        `torch.empty` often returns the last call's output, which would hide what a config skips.
        """
        scratch, unchanged, only_read = self._scratch, list[str](), list[str]()

        def find_unchanged() -> None:
            self._note_writes(config)
            for name in self._floats(scratch.tensors.keys() - self._roles.only_read):
                if self._agree(name, scratch.tensors[name], scratch.initial[name]):
                    unchanged.append(name)

        def test(name: str) -> None:
            result, initial = _numbers(scratch.tensors[name]), _numbers(scratch.initial[name])
            overwritten = result != _MARKER
            old, new = initial[overwritten], result[overwritten]
            if not len(new):
                only_read.append(name)
            elif old.min() != old.max() and relative_error(new, old) <= self._tolerance:
                scratch.initial[name] = torch.full_like(scratch.initial[name], _MARKER)
                self._roles.written.add(name)

        self._run(config, find_unchanged)
        for name in unchanged:
            self._run(config, lambda name=name: test(name), marked=[name])  # type: ignore[misc]
        if unchanged:  # a changed input may have led to writes in any tensor
            scratch.reset(scratch.tensors)
        if self.written:
            self._roles.only_read.update(only_read)

    def _floats(self, names: Iterable[str]) -> list[str]:
        return sorted(name for name in names if _is_float(self._scratch.tensors[name]))

    def _agree(self, name: str, result: Any, other: Any) -> bool:
        if torch.equal(bits(result), bits(other)):
            return True
        return self._error(name, result, other) <= self._tolerance

    def _error(self, name: str, result: Any, expected: Any, where: Any = None) -> float:
        """Return the relative error among the elements that were written. Others are garbage."""
        if where is None:
            initial = bits(self._scratch.initial[name])
            where = (bits(result) != initial) | (bits(expected) != initial)
        return relative_error(_numbers(result).where(where, 0), _numbers(expected).where(where, 0))

    def _footprint(self, config: Config) -> Mapping[str, Any]:
        """Return a mask of the elements that a config writes, for each written tensor."""
        if config not in self._footprints:
            scratch, masks = self._scratch, dict[str, Any]()

            def find_changed() -> None:
                for name in self.written:
                    masks[name] = bits(scratch.tensors[name]) != bits(scratch.initial[name])

            def add_overwritten() -> None:  # a store of the value that was there changes nothing
                for name in self._floats(self.written):
                    masks[name] |= _numbers(scratch.tensors[name]) != _MARKER

            self._run(config, find_changed)
            self._run(config, add_overwritten, marked=self._floats(self.written))
            self._footprints[config] = masks
        return self._footprints[config]

    def _differs_in_layout(self, name: str, group: _Group, majority: _Group) -> bool:
        """Return whether a group's result may be the majority's, in another form."""
        all_own, all_usual = (self._footprint(each.configs[0]) for each in (group, majority))
        own, usual = all_own[name], all_usual[name]
        if not own.any():  # it may write another tensor in place of this one
            return any(all_own[other].any() and not all_usual[other].any() for other in all_own)
        stray = _STRAY_SHARE * int(usual.sum())
        if int((own & ~usual).sum()) > stray:
            return True
        found, expected = _numbers(group.result), _numbers(majority.result)
        writes_fewer = int((usual & ~own).sum()) > stray
        if not (writes_fewer or _is_float(found)):  # an integer may have been right already
            own = usual = own | usual
        if not (writes_fewer and usual.all()) and self._same_sum(found[own], expected[usual]):
            return True
        if not writes_fewer:
            differing = int((found != expected)[usual].sum())
            may_be_ties = self._tolerance > 0 and not _is_float(found)
            return may_be_ties and differing <= _TIE_SHARE * int(usual.sum())
        # Fewer elements with other values are fewer partial results, unless the majority shows
        # that the axes on which this group differs leave the tensor as it is.
        is_part = self._error(name, group.result, majority.result, own) <= self._tolerance
        return not is_part and not _spans_differences(majority.configs, group.configs[0])

    def _same_sum(self, found: Any, expected: Any) -> bool:
        """Return whether the elements add up alike, as partial sums and transposes do."""
        found, expected = found.double(), expected.double()
        scale = max(float(found.norm()), float(expected.norm()))
        return abs(float(found.sum() - expected.sum())) <= self._tolerance * scale


def _spans_differences(configs: Sequence[Config], other: Config) -> bool:
    """Return whether `configs` vary on each axis on which `other` is unlike all of them."""
    levels = {axis: {config.axes.get(axis) for config in configs} for axis in other.axes}
    return all(len(seen) > 1 or other.axes[axis] in seen for axis, seen in levels.items())


def _is_float(tensor: Any) -> bool:
    """Return whether torch can compute with a tensor as floats. It cannot with packed fp4."""
    return bool(tensor.is_floating_point()) and not str(tensor.dtype).endswith(("_x2", "m0fnu"))


def _numbers(tensor: Any) -> Any:
    """Return a tensor in a type that torch has every operation for."""
    if _is_float(tensor):
        return tensor.half() if tensor.element_size() == 1 else tensor
    return tensor if tensor.dtype == torch.int8 else bits(tensor)
