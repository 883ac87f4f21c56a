"""Made-up results for tests, from a toy device on which the best config depends on the size."""

import itertools
import math
import random

import polars as pl

CUS = 64
TILES = (16, 32, 64, 128)
SPLITS = (1, 2, 4, 8)


def toy_time_us(m, n, k, tile_m, tile_n, split_k):
    groups = math.ceil(m / tile_m) * math.ceil(n / tile_n) * split_k
    steps = math.ceil(math.ceil(k / 32) / split_k)
    step_us = 0.02 + (tile_m * tile_n + 40 * (tile_m + tile_n)) * 4e-6
    reduction = 1 + m * n * split_k * 2e-6 if split_k > 1 else 0
    return 2 + math.ceil(groups / CUS) * steps * step_us + reduction


def toy_shapes(count, seed=0):
    rng = random.Random(seed)
    shapes = {}
    while len(shapes) < count:
        shapes[tuple(16 * round(2 ** rng.uniform(low, 8)) for low in (0, 0, 4))] = None
    return list(shapes)


def toy_table(shapes, time_us=toy_time_us, **columns):
    """A dense sweep in the native table's columns."""
    rows = [
        (*shape, tile_m, tile_n, 32, split, time_us(*shape, tile_m, tile_n, split))
        for shape, tile_m, tile_n, split in itertools.product(shapes, TILES, TILES, SPLITS)
    ]
    names = ["m", "n", "k", "tile_m", "tile_n", "tile_k", "split_k", "time_us"]
    constants = {"target": "toy", "cu_count": CUS, "family": "toy", "date": "2026-01-05"}
    constants |= {"dtype": "fp16", "layout": "rcr"} | columns
    frame = pl.DataFrame(rows, names, orient="row")
    return frame.with_columns(**{name: pl.lit(value) for name, value in constants.items()})
