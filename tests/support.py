"""Synthetic results for tests, from a toy device on which the best config depends on the size."""

import itertools
import math
import random
import zlib
from contextlib import contextmanager
from unittest import mock

import polars as pl

CUS = 64
CACHE_BYTES = 4 << 20
TILES = (16, 32, 64, 128)
SPLITS = (1, 2, 4, 8)


def noise(*key, size=0.01):
    """Return a factor within `size` of 1 that looks random, and is the same for the same key."""
    return 1 + size * (zlib.crc32(repr(key).encode()) / 2**31 - 1)


def toy_time_us(m, n, k, tile_m, tile_n, split_k):
    """Return a time with effects that the policy's cost formula cannot express."""
    workgroups = math.ceil(m / tile_m) * math.ceil(n / tile_n) * split_k
    steps = math.ceil(math.ceil(k / 32) / split_k)
    load_us = (min(m, tile_m) + min(n, tile_n)) * 1.6e-4
    load_us *= 1.5 if 2 * (m + n) * k > CACHE_BYTES else 1
    load_us *= 1.2 if k % 64 else 1  # rows that straddle cache lines
    step_us = 0.02 + tile_m * tile_n * 4e-6 + load_us
    waves = math.ceil(workgroups / CUS) ** 0.95  # later waves overlap the tails of earlier ones
    reduction = 1 + m * n * split_k * 2e-6 if split_k > 1 else 0
    return (2 + waves * steps * step_us + reduction) * noise(m, n, k, tile_m, tile_n, split_k)


def toy_shapes(count, seed=0):
    rng = random.Random(seed)
    shapes = {}
    while len(shapes) < count:
        shapes[tuple(16 * round(2 ** rng.uniform(low, 8)) for low in (0, 0, 4))] = None
    return list(shapes)


def toy_table(shapes, time_us=toy_time_us, **columns):
    """Return a dense sweep in the native table's columns."""
    rows = [
        (*shape, tile_m, tile_n, 32, split, time_us(*shape, tile_m, tile_n, split))
        for shape, tile_m, tile_n, split in itertools.product(shapes, TILES, TILES, SPLITS)
    ]
    names = ["m", "n", "k", "tile_m", "tile_n", "tile_k", "split_k", "time_us"]
    constants = {"target": "toy", "cu_count": CUS, "family": "toy", "date": "2026-01-05"}
    constants |= {"dtype": "fp16", "layout": "rcr"} | columns
    frame = pl.DataFrame(rows, names, orient="row")
    return frame.with_columns(**{name: pl.lit(value) for name, value in constants.items()})


@contextmanager
def quick_training(steps=250):
    """Train one net for `steps` steps, and distil on few shapes: worse picks in far less time."""
    from tilewright.learning.distill import distiller
    from tilewright.learning.learner import ensemble

    with (
        mock.patch.multiple(ensemble, _NETS=1, _MIN_STEPS=steps, _MAX_STEPS=steps),
        mock.patch.multiple(distiller, _MAX_SHAPES=400, _RULE_SHAPES=600, _MAX_RULE_LEAVES=60),
    ):
        yield
