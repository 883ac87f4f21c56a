"""Policies of named sizes, with names that are awkward in C++ and Python."""

import json
import math
import runpy
from dataclasses import replace

import numpy as np
import pytest

import tilewright
from tests.learning.test_exports import needs_compiler, run_cpp
from tests.support import quick_training
from tilewright.core.errors import TilewrightError
from tilewright.core.instances import Config
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import MAX_SIZE
from tilewright.core.ops.named import NamedProblem
from tilewright.core.status import Status
from tilewright.core.targets import Target
from tilewright.exports import EXPORTERS
from tilewright.exports.names import cpp_name, distinct_identifiers, python_name
from tilewright.learning.candidates import CandidateKernel
from tilewright.learning.distill.distiller import distill, distill_rule
from tilewright.learning.distill.predictions import Choice, PredictionTable
from tilewright.learning.distill.tiling import find_geometry
from tilewright.learning.learner.formulas import Formula, Tiling
from tilewright.learning.model import fit_model
from tilewright.learning.timings import Timing, TimingTable
from tilewright.policy import lookup
from tilewright.policy.policy import VariantPolicy
from tilewright.policy.policy_set import PolicySet, TrainingSummary
from tilewright.policy.runtime import Evaluator
from tilewright.workflows.policies import asked_problems

DIMS = ("rows", "class", 'größe "x"')
TARGET = Target("toy", "gfx942", 16)
CONFIGS = [
    Config.of({"ROWS": rows, "NULL": block, "split_k": f"s{rows % 3}"})
    for rows in (1, 4, 16, 64)
    for block in (32, 128, 512)
]


def time_us(sizes, config):
    (rows, columns, _), tile, block = sizes, config.axes["ROWS"], config.axes["NULL"]
    waves = math.ceil(math.ceil(rows / tile) / TARGET.cu_count)
    return 2 + waves * math.ceil(columns / block) * (0.3 + tile * block / 1000)


def fails(sizes, config):
    return config.axes["NULL"] == 512 and sizes[2] == 128


def draw_sizes(count, seed):
    rng = np.random.default_rng(seed)
    sizes = (2 ** rng.uniform((0, 4), (12, 12), (count, 2))).astype(int).tolist()
    return [(*pair, int(rng.choice([64, 128]))) for pair in sizes]


@pytest.fixture(scope="module")
def model():
    timings = [
        Timing(problem, config, None, Status.UNSUPPORTED)
        if fails(sizes, config)
        else Timing(problem, config, time_us(sizes, config))
        for sizes in draw_sizes(60, 0)
        for problem in [NamedProblem.of("norm", dict(zip(DIMS, sizes, strict=True)), {"causal": 1})]
        for config in CONFIGS
    ]
    with quick_training(600):
        return fit_model(TimingTable.of(timings), TARGET.cu_count)


@pytest.fixture(scope="module")
def policy(model):
    winners = {(7, 7, 64): Config.of({"ROWS": 3, "NULL": 5}), (MAX_SIZE, 1, 1): CONFIGS[1]}
    return distill(model, *model.candidates).with_winners(winners)


@pytest.fixture(scope="module")
def any_sizes():
    wide = (2 ** np.random.default_rng(0).uniform(0, 62.9, (150, 3))).astype(np.int64).tolist()
    ends = (1, 2**20 + 1, 2**31, MAX_SIZE)
    corners = [(a, b, c) for a in ends for b in ends for c in ends]
    return [*draw_sizes(300, 2), *map(tuple, wide), *corners, (7, 7, 64)]


def export(folder, *policies):
    by_variant, data = {policy.variant: policy for policy in policies}, TrainingSummary(1, 1, [])
    policy_set = PolicySet("id", TARGET, "norm", "norm", data, {}, by_variant)
    for kind in ("cpp", "python", "json"):
        for name, text in EXPORTERS[kind].render([policy_set]).files.items():
            (folder / name).write_text(text, "utf-8")
    return folder / "tilewright_toy.json"


def test_the_policy_keeps_what_the_model_knows(model, policy):
    sizes = draw_sizes(200, 1)
    problems = [
        NamedProblem("norm", tuple(zip(DIMS, s, strict=True)), (("causal", "1"),)) for s in sizes
    ]

    def mean_log_time(picks):
        return np.log([*map(time_us, sizes, picks)]).mean()

    taught = mean_log_time(configs[0] for configs in model.rank(problems))
    assert mean_log_time(map(policy.pick, sizes)) < taught + 0.01


def test_no_list_holds_a_config_that_failed_for_like_sizes(policy):
    for sizes in draw_sizes(100, 1):
        assert set(policy.rank(sizes)) == {c for c in CONFIGS if not fails(sizes, c)}


def test_a_wrong_result_makes_a_policy_unsafe_only_at_sizes_where_it_offers_the_config(policy):
    config = next(c for c in policy.rank((512, 2048, 64)) if fails((512, 2048, 128), c))
    policy_set = PolicySet("id", TARGET, "norm", "norm", None, {}, {policy.variant: policy})
    for last, is_unsafe in ((64, True), (128, False)):
        sizes = dict(zip(DIMS, (512, 2048, last), strict=True))
        wrong = [(NamedProblem.of("norm", sizes, {"causal": 1}).key, config.key)]
        assert bool(policy_set.unsafe_variants(wrong)) == is_unsafe


def test_a_file_of_sizes_needs_no_dims(policy, tmp_path):
    policy_set = PolicySet("id", TARGET, "norm", "norm", None, {}, {policy.variant: policy})
    (path := tmp_path / "sizes.csv").write_text('class,"größe ""x""",rows\n2,3,1\n', "utf-8")
    [problem] = asked_problems.of_file(path, [policy_set], {})
    assert (problem.sizes, problem.variant) == ((1, 2, 3), policy.variant)


def test_the_cost_counts_the_tiles_of_uneven_groups():
    dims, sizes = ("tokens", "experts", "k"), np.array([[4096, 8, 512], [3, 8, 512]])
    kernel = CandidateKernel(Config.of({"M": 128, "K": 64}), 1, ())
    losses = np.zeros((2, 1), np.float32)
    table = PredictionTable(sizes, [Choice(kernel, 1)], np.ones(2), losses, losses)
    grid, loop = Formula((Tiling(("tokens",), "M", "experts"),)), Tiling(("k",), "K")
    geometry = find_geometry(table, dims, grid, [loop], cu_count=1)
    # 512 tokens an expert need a fifth tile half of the time, and 3 tokens reach only 3 experts.
    steps = [8 * 4.5 * 8, 3 * 8]
    assert geometry.cost_terms(np.arange(2), np.zeros((1, 2), int))[1, 0].tolist() == steps
    evaluator = Evaluator(
        geometry.to_json()
        | {"kernels": [{"tile": geometry.tiles[0].tolist()}], "leaves": [[[0, 1, 0, 1, 0, 0]]]}
        | {"cu_count": 1, "branches": [], "winners": []}
    )
    assert [evaluator.costs(row)[0][0] for row in sizes.tolist()] == steps


def test_a_policy_knows_when_no_config_is_within_its_limits(policy):
    kernels = [kernel | {"limits": [[0, 1, 100, 1]]} for kernel in policy.tables["kernels"]]
    limited = replace(policy, tables={**policy.tables, "kernels": kernels})
    assert limited.has_legal_config((100, 64, 64))
    assert not limited.has_legal_config((101, 64, 64))
    assert len(limited.rank((101, 64, 64))) == 1


def test_a_rule_keeps_to_the_limits_too(model):
    with quick_training():
        policy = distill_rule(model, *model.candidates, lambda _: CONFIGS[2])
    assert policy.pick((9, 999, 64)) == CONFIGS[2]
    assert not fails((9, 999, 128), policy.pick((9, 999, 128)))


def test_python_and_json_rank_as_the_policy_does(policy, any_sizes, tmp_path):
    loaded = tilewright.load_policy(path := export(tmp_path, policy))
    select = runpy.run_path(str(path.with_suffix(".py")))["norm_causal_1"]
    assert select.dims == loaded.dims == DIMS
    assert json.loads(path.read_text())["format_version"] == 2
    for sizes in any_sizes:
        top, named = [c.axes for c in policy.rank(sizes, 5)], dict(zip(DIMS, sizes, strict=True))
        assert select.top(5, *sizes) == loaded.top(5, **named) == top
        assert select(*sizes) == loaded.select(**named) == top[0]
    assert select(rows=7, class_=7, gro_e_x=64) == {"ROWS": 3, "NULL": 5}


@needs_compiler
def test_cpp_ranks_as_the_policy_does(policy, any_sizes, tmp_path):
    # Ratios and products of huge sizes, which a fitted policy may happen not to test.
    products = [[[0, 2], [1]], [[1], []], [[1, 2], []], [[2], [0]], [[0, 1, 2], []], [[1], [0, 2]]]
    branches = [[i % 15, 2 ** (i % 9), *row[2:]] for i, row in enumerate(policy.tables["branches"])]
    other = VariantPolicy(
        replace(policy.variant, named_tags=()),
        {**policy.tables, "products": products, "branches": branches, "groups": 1},
    )
    lone = replace(policy.variant, named_tags=(("a", "b"),), named_dims=())
    export(tmp_path, policy, other, VariantPolicy.of_config(lone, CONFIGS[0], []))
    source = """
    #include <cstdio>
    #define rows is a macro
    #include "tilewright_toy.hpp"
    using namespace tilewright::toy;
    static_assert(norm_causal_1::top<2>(7, 7, 64)[0].ROWS == 3 && norm_a_b::select().NULL_ == 32);
    int main() {
      std::puts(norm::kSizeNames[2]);
      for (long long a, b, c; std::scanf("%lld %lld %lld", &a, &b, &c) == 3;) {
        std::printf("%d ", norm::select(a, b, c).ROWS);
        for (auto t : norm_causal_1::top<7>(a, b, c)) std::printf("%d %d ", t.ROWS, t.NULL_);
        for (auto t : norm::top<20>(a, b, c)) std::printf("%d %d ", t.ROWS, t.NULL_);
      }
    }
    """
    stdin = "\n".join(" ".join(map(str, sizes)) for sizes in any_sizes)
    name, numbers = run_cpp(tmp_path, source, ["-ftrapv"], stdin).split("\n")
    expected = []
    for sizes in any_sizes:
        expected.append(other.pick(sizes).axes["ROWS"])
        configs = (*policy.rank(sizes, 7), *other.rank(sizes))
        expected += [config.axes[axis] for config in configs for axis in ("ROWS", "NULL")]
    assert (name, [*map(int, numbers.split())]) == (DIMS[2], expected)


def test_names_keep_their_spelling_where_the_language_allows():
    names = [
        "rows",
        "ROWS",
        "a b",
        "a_b",
        "int",
        "lambda",
        "self",
        "NULL",
        "kPolicy",
        "größe",
        "行",
    ]
    assert " ".join(distinct_identifiers(names, cpp_name)) == (
        "rows ROWS a_b_2 a_b int_ lambda_ self NULL_ kPolicy_ gro_e x"
    )
    assert " ".join(distinct_identifiers(names, python_name)) == (
        "rows ROWS a_b_2 a_b int lambda_ self NULL kPolicy größe 行"
    )


@pytest.fixture
def two_tags(policy, tmp_path):
    other = replace(policy.variant, named_tags=(("causal", "0"),))
    return export(
        tmp_path, policy, VariantPolicy.of_config(other, CONFIGS[0], [(1, 9), (1, 9), (8, 8)])
    )


@pytest.mark.parametrize("value", [True, "true", "True", 1, "1"])
def test_a_tag_is_found_however_it_is_spelt(two_tags, value):
    assert tilewright.load_policy(two_tags, op="norm", causal=value).tags == {"causal": "1"}


def test_variants_of_several_tags_are_told_apart_in_a_message():
    variants = [parse_problem(f"norm:a={a}:b=z:rows=1").variant for a in "xy"]
    assert lookup._list_variants(variants) == "norm (a=x,b=z), (a=y,b=z)"


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({}, "Give causal=. Several fit: norm causal=0, causal=1"),
        ({"causal": 2}, "no policy for causal=2"),
        ({"casual": 1}, "Did you mean causal"),
        ({"op": "nrom"}, "Did you mean norm"),
        ({"target": "h100"}, "Choose from: toy"),
    ],
)
def test_a_wrong_filter_is_named(two_tags, filters, message):
    with pytest.raises(TilewrightError, match=message):
        tilewright.load_policy(two_tags, **filters)


def test_a_size_that_never_varied_may_be_left_out(two_tags):
    policy = tilewright.load_policy(two_tags, causal=False)
    assert policy.select(**{"class": 2, "rows": 1}) == CONFIGS[0].axes
    with pytest.raises(TilewrightError, match="rows, class, optionally"):
        policy.select(**{"class": 2, "ROWS": 1})
