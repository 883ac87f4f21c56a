from dataclasses import replace

import numpy as np
import pytest

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import Config
from tilewright.core.ops.base import Shape
from tilewright.learning.baselines import xetla
from tilewright.learning.baselines.tensile_logic import (
    YES,
    choose_solution,
    config_features,
    evaluate_features,
    size_features,
)
from tilewright.learning.baselines.tensile_trees import fit_region, tensile_rule
from tilewright.learning.baselines.xetla import TILES, XetlaRequest, XetlaTile

REGION = {
    "region": [{"type": "SizeInRange", "index": 0, "value": {"min": 1, "max": 4096}}],
    "features": [{"type": "FreeSizeA", "index": 0}, {"type": "BoundSize", "index": 0}],
    "trees": [
        {
            "solution": 1,
            "tree": [
                {"featureIdx": 0, "threshold": 64.5, "nextIdxLTE": 1, "nextIdxGT": -1},
                {"featureIdx": 1, "threshold": 2048.5, "nextIdxLTE": -1, "nextIdxGT": -2},
            ],
        }
    ],
    "fallback": 0,
}


def tiled(tile_m, tile_n, tile_k=32, **axes):
    return Config.of({"tile_m": tile_m, "tile_n": tile_n, "tile_k": tile_k, **axes})


def random_shapes(count, seed):
    sizes = 2 ** np.random.default_rng(seed).uniform(0, 14, (count, 3))
    return [Shape(*row) for row in sizes.astype(int).tolist()]


@pytest.mark.parametrize(
    ("m", "n", "config", "expected"),
    [
        (4096, 4096, tiled(256, 256), (1, 1, 0.8421, 1)),
        (1000, 3000, tiled(128, 128), (0.9766, 0.9766, 0.6316, 1)),
        (4096, 4096, tiled(128, 128, wg_0=8, wg_1=8, wg_2=1), (1, 1, 0.8421, 1)),
        (672, 4096, tiled(224, 128), (0.75, 1, 0.4211, 1)),  # 1 and 0.3158 in exact arithmetic
    ],
)
def test_tensiles_features(m, n, config, expected):
    [values] = evaluate_features(config_features(config, 304), [Shape(m, n, 1)])
    assert values.dtype == np.float32
    assert values.tolist() == pytest.approx(expected, abs=5e-5)


def test_tensiles_size_features():
    features = [*size_features(), {"type": "ProblemScaleMeasure"}]
    assert evaluate_features(features, [Shape(2, 3, 5, 7)]).tolist() == [[2, 3, 5, 7, 63]]
    with pytest.raises(TilewrightError, match="Unknown Tensile feature"):
        evaluate_features([{"type": "Other"}], [Shape(1, 1, 1)])


@pytest.mark.parametrize(
    ("m", "k", "solution"), [(64, 4096, 1), (64, 2048, 0), (65, 4096, 0), (4096, 4096, None)]
)
def test_tensiles_logic(m, k, solution):
    assert choose_solution([REGION], Shape(m, 1, k)) == solution


def test_a_yes_needs_a_solution_that_supports_the_problem():
    assert choose_solution([REGION], Shape(64, 1, 4096), supports=lambda index: index != 1) == 0


def test_a_tree_that_loops_is_refused():
    loop = [{"featureIdx": 0, "threshold": 0, "nextIdxLTE": 0, "nextIdxGT": 0}]
    with pytest.raises(TilewrightError, match="Node 0"):
        choose_solution([{**REGION, "trees": [{"solution": 0, "tree": loop}]}], Shape(1, 1, 1))


def test_trees_learn_a_rule_from_winners():
    def winner(shape):
        if shape.m > 100:
            return tiled(128, 128, split_k=1)
        return tiled(16, 64, split_k=8 if shape.k > 2000 else 1)

    rule = tensile_rule({shape: winner(shape) for shape in random_shapes(400, 0)}, 304)
    assert np.mean([rule(shape) == winner(shape) for shape in random_shapes(200, 1)]) > 0.97


def test_trees_never_give_more_slices_than_steps():
    rule = tensile_rule({Shape(m, 8, 9000): tiled(16, 16, split_k=8) for m in (1, 2, 3)}, 304)
    assert [rule(Shape(1, 8, k)).split_k for k in (1, 224, 225, 2**63 - 1)] == [1, 1, 8, 8]


def test_fitted_trees_are_valid_for_tensile():
    configs = [tiled(16, 16, split_k=split) for split in (1, 2, 4)] + [tiled(64, 64, split_k=1)]
    losses = np.random.default_rng(0).random((300, len(configs)))
    region = fit_region(random_shapes(300, 0), configs, losses, 304, depth=4)
    assert len(region["trees"]) == 3
    for entry in region["trees"]:
        children = [(node["nextIdxLTE"], node["nextIdxGT"]) for node in entry["tree"]]
        assert YES in np.array(children)
        assert all(child < 0 or child > i for i, pair in enumerate(children) for child in pair)
        inner = sorted(child for pair in children for child in pair if child >= 0)
        assert inner == list(range(1, len(children)))


@pytest.mark.parametrize(
    ("wanted", "number", "distance"),
    [
        ((256, 256, 32, 32, 64), 1, 0),
        ((256, 128, 32, 64, 32), 2, 128),
        ((256, 256, 32, 48, 48), 1, 32),
        ((48, 160, 32, 16, 12), 5, 116),
        ((128, 384, 16, 32, 64), 3, 128),
        ((128, 128, 32, 32, 32), 7, 168),
    ],
)
def test_xetlas_nearest_tile(wanted, number, distance):
    found = xetla.nearest_tile(XetlaTile(*wanted))
    assert (found, xetla.l1_distance(wanted, found)) == (TILES[number - 1], distance)


@pytest.mark.parametrize(
    ("ratio", "tile"),
    [
        (1, TILES[0]),
        (2, (128, 64, 32, 32, 16)),
        (4, (64, 64, 32, 32, 16)),
        (8, (64, 32, 32, 32, 16)),
        (16, (64, 16, 32, 32, 16)),
    ],
)
def test_xetlas_k_slicing(ratio, tile):
    request = XetlaRequest(TILES[0], k_slicing=True, local_ratio=ratio, global_ratio=3)
    assert xetla.apply_policy(request) == replace(request, tile=tile)
    assert xetla.apply_policy(replace(request, k_slicing=False)).tile == TILES[0]


def test_xetla_has_no_other_ratio_under_any_policy():
    with pytest.raises(TilewrightError, match="ratio 3"):
        xetla.apply_policy(XetlaRequest(TILES[0], local_ratio=3))


def test_xetlas_fallback_restores_attributes_but_not_the_tile():
    request = XetlaRequest(TILES[0], attributes={"dtype_a": "fp16"})
    changes_attributes = [lambda _: XetlaRequest(TILES[1], attributes={"dtype_a": "bf16"})]
    assert xetla.apply_policy(request, changes_attributes) == replace(request, tile=TILES[1])


@pytest.mark.parametrize("text", ["100x250x32", "100 X 250 X 32", "(250, 100, 32, 16, 16)"])
def test_near_takes_three_numbers_or_xetlas_five(text):
    kernels = [Config(), tiled(256, 128), tiled(128, 256, warps=4), tiled(128, 256, warps=8)]
    assert xetla.nearest_kernel(kernels, xetla.parse_tile(text)) == kernels[2]


@pytest.mark.parametrize("text", ["", "128x256", "0x1x1", "axbxc", "1x2x3x4"])
def test_near_refuses_other_text(text):
    with pytest.raises(TilewrightError, match="is not a tile"):
        xetla.parse_tile(text)


def test_the_xetla_baseline_requests_the_clipped_sizes():
    kernels = [tiled(16, 128, 64), tiled(256, 64), tiled(128, 128, 64)]
    assert xetla.xetla_pick(kernels, Shape(4, 9000, 9000)) == kernels[0]
    assert xetla.xetla_pick(kernels, Shape(9000, 60, 9000)) == kernels[1]
    with pytest.raises(TilewrightError, match="tile_m and tile_n"):
        xetla.xetla_pick([Config()], Shape(1, 1, 1))
