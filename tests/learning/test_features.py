import numpy as np
import pytest

from tilewright.core.instances import Config
from tilewright.core.ops.base import BareProblem, Shape
from tilewright.learning.learner.ensemble import AxisEncoder
from tilewright.learning.learner.gemm_features import GemmEncoder, Roofline
from tilewright.learning.timings import InstanceBatch

CONFIG = Config.of({"tile_m": 64, "tile_n": 32, "tile_k": 32, "split_k": 3})


def features(problem, config):
    encoder = GemmEncoder(32, Roofline({"fp16": 1e6}, 1e4, 2.0))
    batch = encoder.encode(InstanceBatch.of_lists([problem], [[config]]), {})
    return {name: values.item() for name, values in batch.features(slice(None)).items()}


def test_features_say_how_an_instance_fills_the_device(device):
    found = features(device.problem(100, 256, 320), CONFIG)
    expected = {
        "tiles_per_cu": 16 / 32,
        "workgroups_per_cu": 48 / 32,
        "cu_granularity": 48 / 64,
        "tile_m_granularity": 100 / 128,
        "k_steps_per_slice": 4,
        "useful_work": 100 / 128 * 10 / 12,
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_a_column_major_problem_looks_like_its_transpose(device):
    by_row = features(device.problem(100, 256, 320, "rrr"), CONFIG)
    by_column = features(device.problem(256, 100, 320, "ccc"), CONFIG.transposed())
    assert {name for name in by_row if by_row[name] != by_column[name]} == {"turned"}


@pytest.mark.parametrize("size", [1, 2**63 - 1])
@pytest.mark.parametrize("config", [CONFIG, Config.of({"solution": "x"})])
def test_every_feature_has_a_logarithm(device, size, config):
    problem = BareProblem(Shape(size, size, size, size), device.problem(1, 1, 1).variant)
    assert np.isfinite(np.log(list(features(problem, config).values()))).all()


def test_the_roofline_is_the_best_that_was_seen(device):
    small, large = device.problem(10, 10, 10), device.problem(1000, 1000, 1000)
    roofline = Roofline.fit([small, large], np.array([2.0, 100.0]))
    assert roofline == Roofline({"fp16": 2e7}, 6e4, 2.0)
    assert roofline.time_us(large) == pytest.approx(102)


def test_an_id_is_a_label_and_not_a_number():
    configs = [Config.of({"solution_id": 7 * i, "warps": 2**i, "mode": str(i)}) for i in range(3)]
    assert list(AxisEncoder.fit(configs, []).numeric) == ["warps"]


def test_missing_mixed_and_unseen_values_are_encoded():
    seen = [Config.of(axes) for axes in ({"a": 1}, {"a": 2, "b": "x"}, {"a": 10**400, "b": 0.5})]
    codes = AxisEncoder.fit(seen, [config.key for config in seen])
    unseen = [Config.of({"a": "text", "c": 1}), Config()]
    columns = codes.columns([*seen, *unseen])
    assert len(np.unique(columns[:3], axis=0)) == 3
    assert np.isfinite(columns).all()
    assert not columns[3:].any()
    assert codes.kernel_indices([config.key for config in unseen]).tolist() == [0, 0]
