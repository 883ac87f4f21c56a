"""A toy device whose best config is known for any shape, and a model and a policy trained on it."""

import math
from dataclasses import dataclass
from unittest import mock

import numpy as np
import polars as pl
import pytest

from tests.support import noise
from tilewright.core.families import k_steps, tile_count
from tilewright.core.instances import Config
from tilewright.core.ops import parse_problem
from tilewright.learning.distill import distiller
from tilewright.learning.family_timings import FamilyTimings
from tilewright.learning.learner import ensemble
from tilewright.learning.model import fit_model
from tilewright.policy.policy import NO_CAPS


@dataclass(frozen=True)
class ToyDevice:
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
        """Return the true time, which on purpose does not have the form of the policy's formula."""
        (m, n, k, _), (tile_m, tile_n, _), split = problem.shape, config.tile, config.split_k
        load_us = (min(m, tile_m) + min(n, tile_n)) / 2e3
        load_us *= 1.8 if 2 * (m + n) * k > 4 << 20 else 1  # the operands outgrow the cache
        load_us *= 1.4 if k % 4 else 1  # unaligned rows need narrow loads
        work_us = math.hypot(tile_m * tile_n / 4e4, load_us)  # compute and loads partly overlap
        # Workgroups that share a CU hide each other's latency, and more small ones fit.
        per_cu = math.ceil(tile_count(problem.shape, config) * split / self.cu_count)
        step_us = per_cu * work_us + 0.03 * math.ceil(
            per_cu / (4 if tile_m * tile_n <= 1024 else 1)
        )
        workspace = 4 * split * m * n
        reduction_us = (split > 1) * (1 + workspace / (8e5 if workspace < 1 << 18 else 3e5))
        steps = math.ceil(k_steps(problem.shape, config) / split)
        return 2 + steps * step_us * noise(config.key, size=0.05) + reduction_us

    def measure(self, problem, config):
        """Return the time with 2% of noise. One timing in fifty is disturbed by 30%."""
        disturbed = noise(config.key, problem.key, size=1) < 0.04
        return (
            self.time_us(problem, config)
            * noise(problem.key, config.key, size=0.02)
            * 1.3**disturbed
        )

    def legal(self, problem):
        return [c for c in self.configs if c.split_k <= k_steps(problem.shape, c)]

    def sweep(self, problems):
        return [(p, c, self.measure(p, c)) for p in problems for c in self.legal(p)]

    def efficiency(self, pick, problems=None):
        """Return the geomean efficiency of `pick(problem)`, by default on unseen problems."""
        ratios = [
            min(self.time_us(p, c) for c in self.legal(p)) / self.time_us(p, pick(p))
            for p in problems or self.problems(100, seed=99)
        ]
        return math.exp(np.log(ratios).mean())

    def timings(self, rows, failures=(), family="toy"):
        def frame(entries, last, kind):
            schema = {"problem": pl.String, "config": pl.String, last: kind}
            keyed = [(problem.key, config.key, value) for problem, config, value in entries]
            return pl.DataFrame(keyed, schema, orient="row").with_columns(occupancy=1)

        timed, failed = frame(rows, "time_us", pl.Float64), frame(failures, "status", pl.String)
        return FamilyTimings("gemm", family, timed, timed.clear(), failed)

    def model(self, rows):
        timings = self.timings(rows)
        with mock.patch.object(ensemble, "_NETS", 2):  # half the work, and nearly as good
            return fit_model(timings.table(), self.cu_count)

    def distill(self, model, caps=NO_CAPS):
        with mock.patch.object(distiller, "_MAX_SHAPES", 1500):
            return distiller.distill(model, *model.candidates, caps)

    def policy(self, rows):
        return self.distill(self.model(rows))


@pytest.fixture(scope="session")
def device():
    return ToyDevice()


@pytest.fixture(scope="session")
def toy_model(device):
    return device.model(device.sweep(device.problems(70)))


@pytest.fixture(scope="session")
def toy_policy(device, toy_model):
    return device.distill(toy_model)


@pytest.fixture(scope="session")
def any_sizes():
    """Thousands of m, n, k, batch: typical ones, round ones and their neighbours, and huge ones."""
    rng = np.random.default_rng(0)
    usual = (2 ** rng.uniform(0, (15, 15, 17, 1.2), (2500, 4))).astype(int).tolist()
    round_ = (
        2 ** rng.integers(1, (13, 13, 15, 2), (1000, 4)) + rng.integers(-1, 2, (1000, 4))
    ).tolist()
    wide = (2 ** rng.uniform(0, 62.9, (500, 4))).astype(np.int64).tolist()
    ends = (1, 2**20 + 1, 2**24, 2**32, 2**63 - 1)
    corners = [[m, n, k, batch] for m in ends for n in ends for k in ends for batch in ends]
    return [*usual, *round_, *wide, *corners]


@pytest.fixture(scope="session")
def winners(device):
    """A tuner's output: only the best config of each problem."""
    return [min(device.sweep([p]), key=lambda row: row[2]) for p in device.problems(200)]
