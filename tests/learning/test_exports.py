import json
import runpy
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from tilewright.core.instances import Config
from tilewright.core.ops.base import Shape
from tilewright.core.targets import Target
from tilewright.exports import EXPORTERS
from tilewright.exports.names import distinct_identifiers
from tilewright.policy.policy import MAX_TABLE_BYTES, exported_bytes
from tilewright.policy.policy_set import PolicySet, Score, TrainingSummary

COMPILER = shutil.which("g++") or shutil.which("clang++")
STRICT = ["-std=c++17", "-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-pedantic", "-Werror"]
HOSTILE = 'x"; */ ??/\n#error no\\\r\0\u2028é """ {name} \\'

PICKER = """
#include <cstdio>
#include "tilewright_toy.hpp"
#include "tilewright_toy.hpp"
namespace policy = tilewright::toy::tiled_fp16_rcr;
constexpr std::int64_t kMax = INT64_MAX;
static_assert(policy::select(kMax, kMax, kMax, kMax).split_k == 1);
static_assert(policy::select(0, -1, INT64_MIN).split_k == 1);
int main() {
  for (long long m, n, k, batch; std::scanf("%lld %lld %lld %lld", &m, &n, &k, &batch) == 4;) {
    const policy::Config c = policy::select(m, n, k, batch);
    std::printf("%d %d %d %d", c.tile_m, c.tile_n, c.tile_k, c.split_k);
    for (const policy::Config& t : policy::top<9>(m, n, k, batch))
      std::printf(" %d %d %d %d", t.tile_m, t.tile_n, t.tile_k, t.split_k);
    std::puts("");
  }
}
"""

needs_compiler = pytest.mark.skipif(not COMPILER, reason="needs a C++ compiler")


def export(folder, policy, family="tiled", version="1.0"):
    data, scores = TrainingSummary(1, 1, [version]), {"policy": Score(0, 0)}
    target, policies = Target("toy", "gfx942", 32), {policy.variant: policy}
    policy_set = PolicySet(
        "id", target, "gemm", family, data, scores, policies, findings=(version,)
    )
    paths = {}
    for kind in ("cpp", "python", "json"):
        [(name, text)] = EXPORTERS[kind].render([policy_set]).files.items()
        paths[kind] = folder / name
        paths[kind].write_text(text)
    return paths


def run_cpp(folder, source, flags=(), stdin=""):
    (folder / "main.cpp").write_text(source)
    subprocess.run([COMPILER, *STRICT, *flags, "main.cpp", "-o", "main"], cwd=folder, check=True)
    ran = subprocess.run(folder / "main", input=stdin.encode(), capture_output=True, check=True)
    return ran.stdout.decode()


def cpp_picks(folder, sizes, flags):
    printed = run_cpp(folder, PICKER, flags, "\n".join(" ".join(map(str, s)) for s in sizes))
    return [[int(word) for word in line.split()] for line in printed.splitlines()]


@pytest.fixture(scope="module")
def policy(toy_policy, any_sizes):
    unknown_config = Config.of({"tile_m": 8, "tile_n": 8, "tile_k": 1, "split_k": 1})
    return toy_policy.with_winners({Shape(*sizes): unknown_config for sizes in any_sizes[::30]})


@pytest.fixture(scope="module")
def extreme(policy):
    """Random, as large as a policy gets, and with numbers at the ends of their ranges."""
    rng = np.random.default_rng(0)
    tiles = [[1, 1, 1], [3, 96, 7], [256, 128, 64], [2**24] * 3]
    axes = [dict(zip(("tile_m", "tile_n", "tile_k"), tile, strict=True)) for tile in tiles]
    kernels = [{"config": {**a, "split_k": 1}, "tile": list(a.values())} for a in axes]
    numbers = {**policy.tables, "kernels": kernels, "branches": [], "leaves": [], "cu_count": 1}
    numbers |= {"choices": [[kernel, 1 + kernel % 2] for kernel in range(4)], "alternatives": []}
    while exported_bytes(numbers) < MAX_TABLE_BYTES - 5_200:  # the winners take the rest
        leaf = [
            [int(rng.integers(4)), split, *rng.choice([0, 1, 999, 2**28], 4).tolist()]
            for split in [2, 1, 15, 3, 2**20, 4][: rng.integers(1, 7)]
        ]
        numbers["leaves"].append(leaf)
        numbers["alternatives"].append(rng.integers(4, size=(len(leaf), 3)).tolist())
        count = len(numbers["leaves"])
        nodes = [i if i < count - 1 else count - 2 - i for i in range(2 * count - 1)]
        numbers["branches"] = [
            [i % 10, 2 ** (i % 7 + 6), *nodes[2 * i + 1 : 2 * i + 3]] for i in range(count - 1)
        ]
    winners = {
        Shape(10_000 + i, 10_000, 100_000): Config.of(kernels[2]["config"]) for i in range(128)
    }
    return replace(policy, tables=numbers).with_winners(winners)


def test_python_and_json_equal_the_policy(policy, any_sizes, tmp_path):
    paths = export(tmp_path, policy)
    select = runpy.run_path(str(paths["python"]))["tiled_fp16_rcr"]
    [stored] = json.loads(paths["json"].read_text())["families"][0]["policies"]
    assert stored == policy.to_json()
    for sizes in any_sizes:
        assert select(*sizes) == policy.pick(Shape(*sizes)).axes
    for sizes in any_sizes[::10]:
        assert select.top(9, *sizes) == [config.axes for config in policy.rank(sizes, 9)]
    assert select(*np.int32([2**30] * 3)) == select(2**30, 2**30, 2**30, 1)


@needs_compiler
@pytest.mark.parametrize(
    ("which", "flags"),
    [("policy", ["-O3", "-ffp-contract=fast"]), ("extreme", ["-O0", "-ftrapv"])],
)
def test_cpp_equals_the_policy(which, flags, request, any_sizes, tmp_path):
    policy = request.getfixturevalue(which)
    export(tmp_path, policy)
    sizes = [*any_sizes[::2], [0, -5, 4096, 0], [-(2**63)] * 4]
    rankings = (policy.evaluator.top(9, each) for each in sizes)
    expected = [[v for config in (top[0], *top) for v in config.values()] for top in rankings]
    assert cpp_picks(tmp_path, sizes, flags) == expected


def test_a_gemms_json_keeps_to_the_first_version_of_the_format(policy, tmp_path):
    document = json.loads(export(tmp_path, policy)["json"].read_text())
    [tables] = document["families"][0]["policies"]
    assert document["format_version"] == 1
    assert max(feature for feature, *_ in tables["branches"]) <= 9
    assert max(map(len, tables["leaves"])) <= 6


def test_no_cost_overflows(extreme, any_sizes):
    costs = (cost for sizes in any_sizes for cost, _ in extreme.evaluator.costs(sizes))
    assert 2**61 < max(costs) < 2**63 - 1


def test_every_export_of_the_largest_policy_is_under_64_kb(extreme, tmp_path):
    assert max(path.stat().st_size for path in export(tmp_path, extreme).values()) < 64_000


@pytest.fixture
def hostile(device, tmp_path):
    first = {"class": HOSTILE, "Class": True, "2 fast": 0.5, "big": 2**40, "mixed": 1}
    second = {"class": "plain", "mixed": "one", HOSTILE: 3}
    rows = [(device.problem(8, 8, 8), first), (device.problem(999, 8, 8), second)]
    policy = device.policy([(problem, Config.of(axes), 1.0) for problem, axes in rows])
    return export(tmp_path, policy, "import os; " + HOSTILE, HOSTILE), first, second


def test_hostile_text_stays_text_in_python(hostile):
    paths, first, second = hostile
    module = runpy.run_path(str(paths["python"]))
    [name] = module["__all__"]
    assert [module[name](m, 8, 8) for m in (8, 999)] == [first, second]


@needs_compiler
def test_hostile_text_stays_text_in_cpp(hostile, tmp_path):
    [name] = runpy.run_path(str(hostile[0]["python"]))["__all__"]
    source = f"""
    #include <cstdio>
    #include "tilewright_toy.hpp"
    constexpr auto first = tilewright::toy::{name}::select(8, 8, 8);
    static_assert(first.class_ && first.x2_fast == 0.5 && first.big == 1LL << 40);
    static_assert(!tilewright::toy::{name}::select(999, 8, 8).big);
    int main() {{ std::fwrite(first.class_2, 1, {len(HOSTILE.encode())}, stdout); }}
    """
    assert run_cpp(tmp_path, source) == HOSTILE


@needs_compiler
def test_a_policy_of_one_config_compiles(device, tmp_path):
    config = device.configs[0]
    export(tmp_path, device.policy([(device.problem(8, 8, 8), config, 1.0)]))
    assert cpp_picks(tmp_path, [[5, 6, 7, 8]], []) == [2 * list(config.axes.values())]


def test_names_become_distinct_identifiers():
    names = distinct_identifiers(["Tile-M", "tile_m", "int", "lambda", "9", "", "é"])
    assert names == ["tile_m", "tile_m_2", "int_", "lambda_", "x9", "x", "x_2"]
