"""The example's kernel runs in Triton's interpreter, which needs neither a GPU nor torch."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from tilewright.core.instances import Config
from tilewright.core.ops.gemm import Gemm
from tilewright.core.targets import BUILT_IN_TARGETS
from tilewright.exports import EXPORTERS
from tilewright.learning.family_timings import FamilyTimings
from tilewright.learning.training import train_model
from tilewright.policy.policy_set import PolicySet, Score, TrainingSummary

pytest.importorskip("triton")

EXAMPLE = Path(__file__).parents[1] / "examples" / "triton_matmul.py"
# Triton chooses its interpreter as it is imported, so this needs a process of its own.
INTERPRETED = """
import runpy, sys
from pathlib import Path
import numpy as np
from triton.runtime.interpreter import GridExecutor

# These two copy torch's tensors to the host and back, and these are on the host already.
GridExecutor._init_args_hst = lambda self, args, kwargs: (args, kwargs)
GridExecutor._restore_args_dev = lambda *args: None

class HostTensor:
    def __init__(self, array):
        self.dtype, self.data_ptr = array.dtype, lambda: array.ctypes.data

example = runpy.run_path(sys.argv[1])
select = example["load_select"](Path(sys.argv[2]), "fp16")
rng = np.random.default_rng(0)
for m, n, k in [(20, 40, 200), (1, 33, 50)]:
    config = select(m, n, k)
    x, weights = (rng.standard_normal((rows, k)).astype(np.float16) for rows in (m, n))
    slices = np.full((config["split_k"], m, n), np.nan, np.float32)
    example["launch"](*map(HostTensor, (x, weights, slices)), (m, n, k), config)
    expected = x.astype(np.float32) @ weights.astype(np.float32).T
    np.testing.assert_allclose(slices.sum(axis=0), expected, atol=1e-3)
    print(len(slices))
"""


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """The Python export of a policy that is trained on one winner for each of the test's shapes."""
    kernel = Config.of({"tile_m": 16, "tile_n": 32, "tile_k": 32, "stages": 3, "warps": 4})
    winners = {Gemm(20, 40, 200): kernel.with_split(3), Gemm(1, 33, 50): kernel.with_split(1)}
    rows = pl.DataFrame(
        {
            "problem": problem.key,
            "config": config.key,
            "time_us": 5.0,
            "occupancy": 1,
            "status": "ok",
        }
        for problem, config in winners.items()
    )
    folder, target = tmp_path_factory.mktemp("export"), BUILT_IN_TARGETS["h100"]
    model = train_model(
        FamilyTimings("gemm", "tuned", rows, rows.clear(), rows.clear()), target, folder
    )
    data, scores = TrainingSummary(2, 2, ["1"]), {"policy": Score(0, 0)}
    policy_set = PolicySet(
        model.id, target, "gemm", "triton_splitk", data, scores, model.policies()
    )
    [(name, text)] = EXPORTERS["python"].render([policy_set]).files.items()
    (folder / name).write_text(text)
    return folder / name


def test_the_kernel_is_right_with_and_without_a_split(export):
    command = [sys.executable, "-c", INTERPRETED, EXAMPLE, export]
    environment = {**os.environ, "TRITON_INTERPRET": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.stdout.split() == ["3", "1"], done.stderr


def test_a_missing_policy_is_named(export):
    with pytest.raises(SystemExit, match="has no triton_splitk_bf16_rcr"):
        runpy.run_path(str(EXAMPLE))["load_select"](export, "bf16")
