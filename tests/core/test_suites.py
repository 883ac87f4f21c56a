"""The built-in suites. `test_fft_suites` compares the FFT suites with rocFFT's."""

import csv
from functools import cache

import pytest
from click.testing import CliRunner

from tilewright.cli import main
from tilewright.core.built_in_families import families_for
from tilewright.core.ops import OPS, parse_problem
from tilewright.core.targets import BUILT_IN_TARGETS
from tilewright.suites import SUITES

_NAMES = [name for name in SUITES if not name.startswith("fft/")] + ["fft/generated3d"]


@cache
def _suite(name):
    return SUITES[name]()


def _problems(op):
    return [problem for name in _NAMES for problem in _suite(name).weights if problem.op == op]


@pytest.mark.parametrize("name", _NAMES)
def test_every_problem_has_a_key_and_a_kernel_on_every_target(name):
    suite = _suite(name)
    assert suite.name == name
    assert all(parse_problem(problem.key) == problem for problem in suite.weights)
    for problem in {problem.variant: problem for problem in suite.weights}.values():
        for target in BUILT_IN_TARGETS.values():
            assert any(family.has_configs(problem, target) for family in families_for(target))


@pytest.mark.parametrize("op", OPS)
def test_every_op_has_enough_small_shapes_for_a_cpu(op):
    small = {p.shape for p in _problems(op) if p.flops < 60e6 and p.bytes_moved < 3e6}
    assert len(small) >= 80


@pytest.mark.parametrize("op", [op for op in OPS if op not in ("gemm", "fft")])
def test_variants_are_few_since_each_needs_its_own_builds(op):
    assert len({problem.variant for problem in _problems(op)}) <= 3


def test_resnet50_has_its_53_layers_and_its_known_cost():
    layers = {
        conv: count
        for conv, count in _suite("resnet50").weights.items()
        if (conv.batch, conv.dtype) == (1, "fp16")
    }
    assert sum(layers.values()) == 53
    multiply_adds = sum(conv.flops / 2 * count for conv, count in layers.items())
    assert multiply_adds == pytest.approx(4.09e9, rel=0.005)


def test_expert_routing_is_uneven_and_fixed():
    keys = {problem.key for problem in _suite("moe").weights}
    assert "grouped_gemm:bf16:rcr:434+248+188+154x1024x1024" in keys


def test_suites_list_counts_what_suites_show_prints():
    def table(*arguments):
        result = CliRunner().invoke(main, ["suites", *arguments, "--format", "csv"])
        return list(csv.DictReader(result.stdout.splitlines()))

    listed = {row["name"]: row for row in table("list")}
    assert list(listed) == list(SUITES)
    for name, op in (("resnet50", "conv_bwd_weight"), ("fft/misc2d", "fft")):
        assert (listed[name]["op"], int(listed[name]["problems"])) == (op, len(table("show", name)))
