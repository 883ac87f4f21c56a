"""Which policy is in use after each training, on a toy device."""

import itertools

import polars as pl
import pytest

from tests.support import quick_training, toy_shapes, toy_table, toy_time_us
from tilewright.core.errors import TilewrightError
from tilewright.core.instances import Config
from tilewright.core.ops.base import Shape
from tilewright.core.ops.gemm import Gemm
from tilewright.core.targets import Target
from tilewright.policy.policy import PolicyCaps
from tilewright.warehouse import loader, loads, store
from tilewright.warehouse.reading import connect_readonly
from tilewright.workflows.policies import history
from tilewright.workflows.policies.export import export_to_home
from tilewright.workflows.policies.selection import apply_caps
from tilewright.workflows.policies.training import capped_policy_sets, find_default, update_policies

TOY = Target("toy", "unknown", 64)
SHAPES = toy_shapes(130)
AUDIT = [shape for shape in SHAPES if Shape(*shape).is_audit]
TRAINING = [shape for shape in SHAPES if not Shape(*shape).is_audit][:30]
FP16 = Gemm(1, 1, 1).variant


def backwards(*instance):
    """Misleading timings: the slowest config looks fastest."""
    return 1e4 / toy_time_us(*instance)


def all_valid(frames):
    return [pl.Series("quarantine_reason", [None] * len(frame), pl.String) for frame in frames]


@pytest.fixture
def train(project, tmp_path, monkeypatch):
    """Return a function that stores tables, trains, and returns the current policy set."""
    # Validation and regression detection are slow, and have tests of their own.
    monkeypatch.setattr(loads, "quarantine_reasons", all_valid)
    monkeypatch.setattr(loader, "update_findings", lambda *_, **__: None)
    numbers = itertools.count()

    def read(table):
        table.write_parquet(path := tmp_path / f"{next(numbers)}.parquet")
        return loads.read_load(path).rows

    def add_and_train(*tables, defaults=None):
        if tables:
            store.add_loads(project.home, list(map(read, tables)))
        [current] = update_policies(project, TOY, defaults)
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
