"""Which policy is in use after each training, on a toy device."""

import itertools
import math
import os
import random
import runpy
import statistics
from functools import cache
from unittest.mock import Mock

import polars as pl
import pytest

from tests.support import SPLITS, TILES, quick_training, toy_shapes, toy_table, toy_time_us
from tilewright.core.errors import TilewrightError
from tilewright.core.instances import Config
from tilewright.core.ops.base import BareProblem, Shape
from tilewright.core.ops.gemm import Gemm
from tilewright.core.targets import Target
from tilewright.learning.evaluation.promotion import _rule_wins
from tilewright.learning.evaluation.scoring import PickComparison
from tilewright.policy.policy import PolicyCaps
from tilewright.warehouse import loads, store
from tilewright.warehouse.reading import connect_readonly
from tilewright.workflows.daily.summary import training_report
from tilewright.workflows.imports.withdraw import find_loads
from tilewright.workflows.policies import history
from tilewright.workflows.policies.export import export_to_home, refresh_exports
from tilewright.workflows.policies.priors import prior_model
from tilewright.workflows.policies.selection import apply_caps, select
from tilewright.workflows.policies.training import (
    capped_policy_sets,
    find_default,
    fit_models,
    update_policies,
)

TOY = Target("toy", "unknown", 64)
SHAPES = toy_shapes(130)
AUDIT = [shape for shape in SHAPES if Shape(*shape).is_audit]
TRAINING = [shape for shape in SHAPES if not Shape(*shape).is_audit][:30]
UNSEEN = toy_shapes(150, seed=77)
FP16 = Gemm(1, 1, 1).variant


def backwards(*instance):
    """Misleading timings: the slowest config looks fastest."""
    return 1e4 / toy_time_us(*instance)


@pytest.fixture
def train(project, tmp_path, quick_loads):
    """Return a function that stores tables, trains, and returns the current policy set."""
    numbers = itertools.count()

    def read(table):
        table.write_parquet(path := tmp_path / f"{next(numbers)}.parquet")
        return loads.read_load(path).rows

    def add_and_train(*tables, defaults=None, family=None):
        if tables:
            store.add_loads(project.home, list(map(read, tables)))
        policy_sets = update_policies(project, TOY, defaults)
        [current] = (each for each in policy_sets if family in (None, each.family))
        return current

    with quick_training(steps=150):
        yield add_and_train


@pytest.fixture
def verdicts(project):
    def read():
        with connect_readonly(project.home) as connection:
            query = (
                "SELECT verdict FROM heuristic_history ORDER BY trained_at, verdict <> 'rejected'"
            )
            return [verdict for (verdict,) in connection.execute(query).fetchall()]

    return read


def test_a_better_policy_is_promoted_and_a_pin_holds_the_old_one(project, train, verdicts):
    poor = train(toy_table(AUDIT), toy_table(TRAINING[:1], backwards))
    good = train(toy_table(TRAINING[3:]))
    assert verdicts() == ["promoted", "promoted"]
    assert good.scores["policy"].geomean > 0.9 > poor.scores["policy"].geomean
    assert good.scores["policy"].geomean > good.scores["single_config"].geomean

    assert history.roll_back(project, TOY, "toy").id == train().id == poor.id
    history.unpin(project, TOY, poor)
    assert train().id == good.id
    assert history.pin(project, TOY, poor.id[:6]).id == train().id == poor.id


def test_a_library_export_keeps_its_picks_while_the_policy_is_pinned(project, train):
    def exported():
        paths = export_to_home(project, "triton", TOY.name).paths
        return {path.name: path.read_text() for path in paths if path.suffix == ".json"}

    pinned = history.pin(project, TOY, train(toy_table(TRAINING[:2], warps=4, stages=2)).id)
    before = exported()
    assert train(toy_table(TRAINING[2:4], warps=4, stages=2)).id == pinned.id
    assert exported() == before
    history.unpin(project, TOY, pinned)
    train()
    assert exported().keys() > before.keys()


def test_the_same_data_gives_the_same_policy_and_no_new_history(train, verdicts):
    first = train(toy_table([*AUDIT, *TRAINING[:8]]))
    assert train().to_text() == first.to_text()
    assert verdicts() == ["promoted"]


def test_audit_timings_never_shape_the_policy(train):
    first = train(toy_table(TRAINING[:8]))
    assert first.scores["policy"].geomean is None
    second = train(toy_table(AUDIT))
    assert (second.id, second.data.problems) == (first.id, 8)
    assert second.scores["policy"].scored == len(AUDIT)


def test_a_worse_policy_is_rejected_but_fills_a_gap(train, verdicts):
    good = train(toy_table([*AUDIT, *TRAINING[:12]]))
    assert train(toy_table(TRAINING[12:], backwards)).id == good.id
    assert verdicts() == ["promoted", "rejected", "kept"]
    extended = train(toy_table(TRAINING[:2], dtype="bf16"))
    assert [variant.dtype for variant in extended.policies] == ["bf16", "fp16"]
    assert extended.policies[FP16] == good.policies[FP16]
    assert train().id == extended.id
    assert verdicts()[3:] == ["rejected", "extended"]


def test_a_kernel_that_turns_out_wrong_is_dropped_at_once(train):
    before = train(toy_table([*AUDIT, *TRAINING[:8]]))
    kernel = before.policies[FP16].kernels[0]
    wrong = toy_table(TRAINING[:1], status="wrong", date="2026-01-06").filter(**kernel.axes)
    assert kernel not in train(wrong).policies[FP16].kernels


def test_a_pinned_policy_with_a_wrong_kernel_warns_until_training_drops_it(project, train, capsys):
    before = train(toy_table(TRAINING[:8]))
    kernel = before.policies[FP16].kernels[0]
    after = train(toy_table(TRAINING[:1], status="wrong", date="2026-01-06").filter(**kernel.axes))
    apply_caps(project, [after], PolicyCaps())
    assert "wrong result" not in capsys.readouterr().err
    pinned = history.pin(project, TOY, before.id)
    assert "wrong result" in capsys.readouterr().err
    apply_caps(project, [pinned], PolicyCaps())
    assert "tilewright train" in capsys.readouterr().err
    assert kernel not in train().policies[FP16].kernels


def test_a_policy_that_had_to_train_on_audit_shapes_is_never_scored_on_them(train):
    assert train(toy_table(AUDIT[:6])).scores["policy"].geomean is None
    assert train(toy_table(TRAINING[:4])).data.problems == 4


def test_a_confirmed_winner_is_picked_without_touching_the_score(train):
    before = train(toy_table([*AUDIT, *TRAINING[:8]]))
    shape = Shape(*AUDIT[0])
    odd = {"tile_m": 16, "tile_n": 128, "split_k": 8}
    assert not odd.items() <= before.policies[FP16].pick(shape).axes.items()
    fast = toy_table(AUDIT[:1], lambda *_: 0.5).filter(**odd)
    after = train(*(fast.with_columns(date=pl.lit(f"2026-01-0{day}")) for day in (6, 7)))
    assert odd.items() <= after.policies[FP16].pick(shape).axes.items()
    assert after.scores["policy"].geomean < before.scores["policy"].geomean


def test_a_tuners_winners_are_picked_though_each_was_timed_once(train):
    table = toy_table(TRAINING).sample(fraction=1, shuffle=True, seed=0)
    tuned = table.filter(pl.col("split_k") == 1).unique(["m", "n", "k"], keep="first")
    policy = train(tuned).policies[FP16]
    for m, n, k, *tile in tuned.select("m", "n", "k", "tile_m", "tile_n", "tile_k").rows():
        assert list(policy.pick(Shape(m, n, k)).tile) == tile


def test_a_widely_timed_winner_is_picked_even_if_the_pick_was_never_timed(train):
    before = train(toy_table(TRAINING[:8]))
    shape = Shape(*AUDIT[0])
    pick = before.policies[FP16].pick(shape)
    others = toy_table(AUDIT[:1]).filter(pl.col("tile_m") != pick.get_int("tile_m"))
    best = others.sort("time_us").row(0, named=True)
    after = train(others, others.with_columns(date=pl.lit("2026-01-06")))
    assert after.policies[FP16].pick(shape).axes.items() <= best.items()


def test_caps_and_the_default_state_what_they_cost(project, train):
    train(toy_table([*AUDIT, *TRAINING[:12]]))
    with pytest.raises(TilewrightError, match="Give every axis"):
        find_default(project, TOY, Config.of({"tile_m": 128}), None)
    default = find_default(project, TOY, Config.of({"tile_m": 128, "tile_n": 128}), None)
    train(defaults=default)
    free = train()
    assert free.scores["default"].geomean < free.scores["policy"].geomean
    assert any("call-weighted time" in finding for finding in free.findings)

    [capped] = capped_policy_sets(project, [free], PolicyCaps(max_split_k=1, max_configs=2))
    assert capped.findings[0].startswith("The caps cost +")
    assert len(capped.policies[FP16].kernels) <= 2
    assert {capped.policies[FP16].pick(Shape(*shape)).split_k for shape in SHAPES} == {1}


def withdraw(project, *numbers):
    """Withdraw the tables that `train` stored with these numbers, counted from 0."""
    paths = [str(project.home.root.parent / f"{number}.parquet") for number in numbers]
    store.withdraw(project.home, find_loads(project.home, paths)["load_id"])


@cache
def best_us(shape):
    return min(toy_time_us(*shape, *axes) for axes in itertools.product(TILES, TILES, SPLITS))


def true_efficiency(policy_set):
    picks = {shape: policy_set.policies[FP16].pick(Shape(*shape)) for shape in UNSEEN}
    return statistics.geometric_mean(
        best_us(shape) / toy_time_us(*shape, *pick.tile[:2], pick.split_k)
        for shape, pick in picks.items()
    )


def one_config(shapes, **columns):
    """Return a log of correct timings, as from a server that always launches one config."""
    template = toy_table(shapes[:1], **columns).head(1).drop("m", "n", "k", "time_us")
    rows = [(*shape, toy_time_us(*shape, 16, 16, 1)) for shape in shapes]
    return pl.DataFrame(rows, ["m", "n", "k", "time_us"], orient="row").join(template, how="cross")


def test_thin_and_undated_imports_hide_neither_the_timings_nor_the_audit(project, train):
    good = train(toy_table([*AUDIT, *TRAINING[:16]], version="v1"))
    others = [shape for shape in toy_shapes(3300, seed=5) if shape not in SHAPES]
    after = train(
        one_config(others[:1000], version="v1", date="2026-01-06"),
        one_config(others[1000:2000], version="v2", date="2026-01-07"),
        one_config(others[2000:3000], version="v0").drop("date"),
    )
    assert after.id == good.id
    assert after.scores["policy"].geomean == good.scores["policy"].geomean
    assert "timed with one same config: 2,000" in training_report(project, TOY.name)

    # Neither does a large version that is wide enough to replace v1, but lacks the fast kernels.
    slow = toy_table(TRAINING + AUDIT, version="v3", date="2026-01-08").filter(
        pl.col("tile_m") > 32
    )
    after = train(slow, slow.with_columns(date=pl.lit("2026-01-09")))
    assert after.id == good.id
    assert true_efficiency(after) == true_efficiency(good)


def test_a_new_version_with_other_kernels_takes_over(train):
    old = train(toy_table([*AUDIT[:6], *TRAINING[:8]], version="v1", solution="old"))
    new = train(
        toy_table([*AUDIT[:6], *TRAINING[:10]], version="v2", solution="new", date="2026-02-01")
    )
    assert old.scores["policy"].geomean and new.scores["policy"].geomean
    assert {kernel.axes["solution"] for kernel in new.policies[FP16].kernels} == {"new"}


def test_the_default_is_exported_when_it_beats_the_learned_policy(project, train):
    default = Config.of({"tile_m": 64, "tile_n": 64, "tile_k": 32, "split_k": 2})

    def default_is_fast(*instance):
        return toy_time_us(*instance) * (0.2 if instance[3:] == (64, 64, 2) else 1)

    first = train(
        toy_table(AUDIT, default_is_fast), toy_table(TRAINING[:2]), defaults={"toy": default}
    )
    assert first.rule == "default"
    assert first.scores["policy"] == first.scores["default"]
    assert "The rule default scored better" in training_report(project, TOY.name)

    refresh_exports(project, TOY.name)
    exported = runpy.run_path(project.home.exports(TOY.name) / "tilewright_toy.py")["toy_fp16_rcr"]
    assert exported(5000, 5000, 5000) == exported(8, 8, 64) == default.axes
    assert exported(8, 8, 32)["split_k"] == 1


def test_a_rule_stands_in_for_a_poor_first_policy_until_a_better_one_is_learned(train):
    first = train(toy_table(AUDIT), toy_table(TRAINING[:1], backwards))
    assert first.rule
    assert first.scores["policy"].geomean > max(s.geomean for s in first.scores.values()) - 0.02
    assert true_efficiency(first) > 1.5 * first.scores["model"].geomean
    assert train(toy_table(TRAINING[3:20])).rule is None


@pytest.mark.parametrize(
    ("name", "rows", "gain", "wins"),
    [
        ("ck_rule", 2000, 0.12, True),
        ("ck_rule", 2000, 0.03, False),
        ("ck_rule", 200, 0.03, True),
        ("default", 2000, 0.03, True),
        (None, 200, 0.12, False),  # a learned policy must pass the test
    ],
)
def test_a_rule_wins_by_a_clear_gain_on_a_noisy_audit(name, rows, gain, wins):
    context = Mock(**{"stored_model.model.rows": rows, "stored_model.model.prior_rows": 0})
    assert _rule_wins(context, name, PickComparison(6, gain, margin=0.2, time_saved=gain)) == wins


def test_withdrawn_rows_leave_the_policies_even_under_a_pin(project, train, verdicts):
    good = train(toy_table([*AUDIT[:6], *TRAINING[:8]]))
    mistake = pl.concat(
        [toy_table(TRAINING[:2], dtype="bf16"), toy_table(TRAINING[:2], family="oops")]
    )
    tainted = train(mistake, family="toy")
    history.pin(project, TOY, tainted.id)
    withdraw(project, 1)
    after = train()
    assert (after.id, list(after.policies)) == (good.id, [FP16])
    assert "retired" in verdicts()
    with pytest.raises(TilewrightError, match="withdrawn"):
        history.pin(project, TOY, tainted.id)
    with pytest.raises(TilewrightError, match="is not pinned"):
        history.unpin(project, TOY, after)

    refresh_exports(project, TOY.name)
    withdraw(project, 0)
    history.retire_emptied_targets(project)
    assert not history.current_policy_sets(project, TOY.name)
    assert not project.home.exports(TOY.name).exists()


def test_a_contradicting_day_is_held_and_a_disturbed_one_is_ignored(project, train, verdicts):
    shapes = [*AUDIT, *TRAINING[:12]]
    good = train(toy_table(shapes))
    bad_day = toy_table(shapes, backwards, date="2026-01-06", version="v2")
    disturbed = train(bad_day.with_columns(disturbed=True, version=pl.lit("v1.5")))
    assert (disturbed.id, disturbed.scores["policy"]) == (good.id, good.scores["policy"])
    assert "held" not in verdicts()

    assert train(bad_day.with_columns(date=pl.lit("2026-01-07"))).policies == good.policies
    count = len(verdicts())
    assert train().id == good.id
    assert len(verdicts()) == count
    assert "tilewright policy accept --target toy" in training_report(project, TOY.name)

    accepted = history.accept(project, TOY)
    assert train().id == accepted.id != good.id
    assert "HELD" not in training_report(project, TOY.name)
    withdraw(project, 2)
    assert train().id == good.id


def test_finding_faster_configs_contradicts_nothing(train, verdicts):
    table, is_slow = toy_table([*AUDIT[:8], *TRAINING[:8]]), pl.col("tile_m") == 16
    train(table.filter(is_slow))
    train(table.filter(~is_slow))
    assert verdicts() == ["promoted", "promoted"]


def test_a_split_that_has_no_effect_is_not_picked(train):
    table = toy_table(TRAINING[:3], lambda *instance: toy_time_us(*instance[:5], 1))
    policy_set = train(table)
    assert {policy_set.policies[FP16].pick(Shape(*shape)).split_k for shape in SHAPES} == {1}
    assert any("split has no effect" in finding for finding in policy_set.findings)


def test_damaged_models_and_policies_are_made_again(project, train):
    before = train(toy_table(TRAINING[:2]))
    files = {path: path.read_bytes() for path in project.home.models(TOY.name).glob("*.json")}
    [model] = (path for path in files if "model" in path.name)

    def by_model():
        return select(
            project, {FP16: before}, [BareProblem(Shape(9, 9, 999), FP16)], "model", 3, None
        )

    picks = by_model()
    for path, data in files.items():
        start, _, end = data.rpartition(b"1")
        path.write_bytes(start + b"3" + end)
    assert by_model() == picks
    assert train().id == before.id
    assert {path: path.read_bytes() for path in files} == files

    model.write_bytes(released := b"{" + files[model].partition(b", ")[2])  # with no checksum
    assert (by_model(), model.read_bytes()) == (picks, released)
    for damage in (lambda: model.write_bytes(released[:99]), model.unlink):
        damage()
        assert (by_model(), model.read_bytes()) == (picks, files[model])


def random_import(rng, day):
    """Return a table of one of the kinds that a warehouse gets, good or bad."""
    shapes = rng.sample(toy_shapes(2000, seed=day), rng.choice([3, 10, 25]))
    labels = {"date": f"2026-02-{day:02}", "version": rng.choice(["v1", "v1", f"v{day}"])}

    def noisy(*instance):
        return toy_time_us(*instance) * math.exp(rng.gauss(0, 0.02))

    kinds = {
        "sweep": lambda: toy_table(shapes, noisy, **labels),
        "sample": lambda: toy_table(shapes, noisy, **labels).sample(fraction=0.2, seed=day),
        "few kernels": lambda: toy_table(shapes, noisy, **labels).filter(tile_m=128),
        "one config": lambda: one_config(toy_shapes(1100, seed=day), **labels),
        "undated": lambda: one_config(toy_shapes(1100, seed=day), version="v0").drop("date"),
        "hot": lambda: toy_table(shapes, noisy, method="hot", **labels),
        "disturbed": lambda: toy_table(shapes + AUDIT, backwards, disturbed=True, **labels),
        "contradiction": lambda: toy_table(shapes + AUDIT, backwards, **labels),
    }
    kind = rng.choice(list(kinds))
    return kind, kinds[kind]()


@pytest.mark.parametrize("seed", range(3, 3 + int(os.environ.get("PROMOTION_SEEDS", 1))))
def test_true_efficiency_never_falls_by_more_than_noise(project, train, seed):
    """A withdrawal may take back what its rows gave, but no more. PROMOTION_SEEDS tries more."""
    rng, steps = random.Random(seed), []
    floor = first = true_efficiency(train(toy_table([*AUDIT, *TRAINING[:20]], version="v1")))
    stored, numbers = [], itertools.count(1)
    for day in range(1, 6):
        if stored and rng.random() < 0.3:
            withdraw(project, number := stored.pop(rng.randrange(len(stored))))
            steps.append(f"withdraw {number}")
            floor, tables = first, []
        else:
            kind, table = random_import(rng, day)
            steps.append(kind)
            stored.append(next(numbers))
            tables = [table]
        efficiency = true_efficiency(train(*tables))
        assert efficiency > floor - 0.02, steps
        floor = max(floor, efficiency)


def test_a_new_version_begins_from_the_old_model(project, train):
    def guide(version):
        return prior_model(project, TOY, "toy", "gemm", version)

    old = train(toy_table(TRAINING[:12], version="v1"))
    assert (guide("v1"), guide("v2").rows) == (None, old.data.rows)
    few = toy_table(TRAINING[12:14], version="v2", date="2026-02-01").filter(tile_m=64)
    assert train(few).id == old.id
    [context] = fit_models(project, TOY)
    assert context.prior.origin == f"{old.data.rows} timings of version v1"
    # The new version has timed only one tile_m, and the others are still picked from.
    assert true_efficiency(context.new_policy_set()) > true_efficiency(old) - 0.03


@pytest.mark.parametrize(
    ("name", "columns", "is_picked"),
    [
        ("round-1.jsonl", {}, False),
        ("carried-by-hand.jsonl", {"disturbed": False}, False),
        ("round-trip/log.jsonl", {}, True),
    ],
)
def test_a_kernel_that_a_new_versions_runs_never_time_is_dropped(
    project, train, name, columns, is_picked
):
    def tile_heights(policy_set):
        return {kernel.tile[0] for kernel in policy_set.policies[FP16].kernels}

    assert 128 in tile_heights(train(toy_table(TRAINING[:30], version="v1")))
    new = toy_table(SHAPES[-14:], version="v2", date="2026-02-01", **columns)
    (path := project.home.root.parent / name).parent.mkdir(exist_ok=True)
    new.filter(pl.col("tile_m") < 128).write_ndjson(path)
    store.add_loads(project.home, [loads.read_load(path).rows])
    assert (128 in tile_heights(train())) == is_picked


def test_a_new_versions_own_timings_overrule_its_prior_with_no_audit(train):
    def small_tiles_are_fast(*instance):
        return toy_time_us(*instance) * (0.5 if instance[3] == 16 else 1)

    old = train(toy_table([*AUDIT[:8], *TRAINING[:16]], version="v1"))
    shapes = TRAINING[:12]
    new = train(toy_table(shapes, small_tiles_are_fast, version="v2", date="2026-02-01"))
    counts = [
        sum(each.policies[FP16].pick(Shape(*shape)).tile[0] == 16 for shape in UNSEEN)
        for each in (old, new)
    ]
    assert counts[0] < counts[1]
    assert any(finding.startswith("Warm start") for finding in new.findings)


def test_a_new_version_takes_over_with_a_few_configs_of_each_size(train):
    rng = random.Random(5)
    sizes = [(int(2 ** rng.uniform(2, 14)), int(2 ** rng.uniform(5, 14))) for _ in range(100)]
    configs = [(block, warps) for block in (64, 256, 1024, 4096) for warps in (1, 2, 4, 8)]

    def misfit(ratio):
        return max(ratio, 1 / ratio) ** 0.1

    def table(best_warps, count, **labels):
        rows = [
            (
                f"norm:rows={rows}:cols={cols}",
                block,
                warps,
                (3 + rows * cols / 1e5) * misfit(block / cols) * misfit(warps / best_warps),
            )
            for rows, cols in sizes
            for block, warps in rng.sample(configs, count)
        ]
        frame = pl.DataFrame(rows, ["problem", "BLOCK", "warps", "time_us"], orient="row")
        constants = toy_table(TRAINING[:1], **labels).select(
            "target", "cu_count", "family", *labels
        )
        return frame.join(constants.head(1), how="cross")

    for policy_set, warps in (
        (train(table(1, 16, version="v1")), 1),
        (train(table(8, 5, version="v2", date="2026-02-01")), 8),
    ):
        [policy] = policy_set.policies.values()
        assert policy.pick((100, 1000)).axes["warps"] == warps


def test_named_sizes_are_scored_though_there_are_few_configs(project, train):
    rng = random.Random(0)
    sizes = {(rng.randint(1, 999), int(2 ** rng.uniform(4, 13))) for _ in range(120)}
    rows = [
        (f"norm:rows={rows}:cols={cols}", block, rows * (cols / block + block / 256))
        for rows, cols in sorted(sizes)
        for block in (64, 128, 256, 512, 1024)
    ]
    table = pl.DataFrame(rows, ["problem", "BLOCK", "time_us"], orient="row")
    labels = toy_table(TRAINING[:1]).select("target", "cu_count", "family").head(1)
    scores = train(table.join(labels, how="cross")).scores
    assert scores.keys() == {"policy", "model", "single_config", "nearest_shape"}
    assert scores["policy"].geomean > 0.95 > scores["single_config"].geomean
    assert "nearest_shape" in training_report(project, TOY.name)
