"""A made-up device whose best config is known for any shape, and what is learned from it."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest

from tilewright.core.families import k_steps, tile_count
from tilewright.core.instances import Config
from tilewright.core.ops import parse_problem
from tilewright.learning.candidates import build_candidate_sets
from tilewright.learning.distill import distill
from tilewright.learning.model import fit_model
from tilewright.learning.timings import FamilyTimings


@dataclass(frozen=True)
class Device:
    cu_count = 32
    configs = tuple(
        Config.of({"tile_m": m, "tile_n": n, "tile_k": 32, "split_k": split})
        for m, n in [(16, 16), (16, 64), (32, 32), (64, 16), (64, 64), (128, 128)]
        for split in (1, 2, 4, 8)
    )

    def problem(self, m, n, k, layout="rcr"):
        return parse_problem(f"gemm:fp16:{layout}:{m}x{n}x{k}")

    def problems(self, count, seed=0, layout="rcr"):
        sizes = 2 ** np.random.default_rng(seed).uniform((3, 4, 6), (11, 11, 13), (count, 3))
        return [self.problem(*row, layout) for row in sizes.astype(int).tolist()]

    def time_us(self, problem, config):
        shape, (tile_m, tile_n, _), split = problem.shape, config.tile, config.split_k
        rounds = math.ceil(tile_count(shape, config) * split / self.cu_count)
        step = 0.02 + tile_m * tile_n / 4e4 + (tile_m + tile_n) / 2e3
        summing = (split > 1) * (1 + split * shape.m * shape.n / 2e5)
        return 2 + rounds * math.ceil(k_steps(shape, config) / split) * step + summing

    def legal(self, problem):
        return [c for c in self.configs if c.split_k <= k_steps(problem.shape, c)]

    def sweep(self, problems):
        return [(p, c, self.time_us(p, c)) for p in problems for c in self.legal(p)]

    def efficiency(self, pick, problems=None):
        """Of `pick(problem)`, by default on problems that no test trains on."""
        ratios = [
            min(self.time_us(p, c) for c in self.legal(p)) / self.time_us(p, pick(p))
            for p in problems or self.problems(100, seed=99)
        ]
        return math.exp(np.log(ratios).mean())

    def timings(self, rows, failures=(), family="made_up"):
        def frame(entries, last, kind):
            schema = {"problem": pl.String, "config": pl.String, last: kind}
            keyed = [(problem.key, config.key, value) for problem, config, value in entries]
            return pl.DataFrame(keyed, schema, orient="row").with_columns(occupancy=1)

        timed, failed = frame(rows, "time_us", pl.Float64), frame(failures, "status", pl.String)
        return FamilyTimings("gemm", family, timed, timed.clear(), failed)

    def model(self, rows):
        timings = self.timings(rows)
        return fit_model(timings, build_candidate_sets(timings), self.cu_count)

    def policy(self, rows):
        model = self.model(rows)
        return distill(model, next(iter(model.menus)))


@pytest.fixture(scope="session")
def made_up():
    return Device()


@pytest.fixture(scope="session")
def made_up_model(made_up):
    return made_up.model(made_up.sweep(made_up.problems(70)))


@pytest.fixture(scope="session")
def made_up_policy(made_up_model):
    return distill(made_up_model, *made_up_model.menus)


@pytest.fixture(scope="session")
def any_sizes():
    """Thousands of m, n, k, batch: usual ones, round ones and their neighbours, and giants."""
    rng = np.random.default_rng(0)
    usual = (2 ** rng.uniform(0, (15, 15, 17, 1.2), (2500, 4))).astype(int).tolist()
    round_ = (
        2 ** rng.integers(1, (13, 13, 15, 2), (1000, 4)) + rng.integers(-1, 2, (1000, 4))
    ).tolist()
    wide = (2 ** rng.uniform(0, 62.9, (500, 4))).astype(np.int64).tolist()
    ends = (1, 2**20 + 1, 2**24, 2**32, 2**63 - 1)
    corners = [[m, n, k, batch] for m in ends for n in ends for k in ends for batch in ends]
    return [*usual, *round_, *wide, *corners]
