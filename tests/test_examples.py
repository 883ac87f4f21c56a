"""The example's kernel runs in Triton's interpreter, which needs neither a GPU nor torch."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")

EXAMPLE = Path(__file__).parents[1] / "examples" / "triton_matmul.py"
EXPORT = """
def triton_splitk_fp16_rcr(m, n, k, batch=1):
    split_k = 3 if k > 128 else 1
    return dict(tile_m=16, tile_n=32, tile_k=32, stages=3, warps=4, split_k=split_k)
"""
# Triton chooses its interpreter as it is imported, so this needs a process of its own.
INTERPRETED = """
import runpy, sys
from pathlib import Path
import numpy as np
from triton.runtime.interpreter import GridExecutor

# These two copy torch's tensors to the host and back, and ours are there already.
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


def python(*arguments):
    environment = {**os.environ, "TRITON_INTERPRET": "1"}
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


@pytest.fixture
def export(tmp_path):
    path = tmp_path / "tilewright_h100.py"
    path.write_text(EXPORT)
    return path


def test_the_kernel_is_right_with_and_without_a_split(export):
    done = python("-c", INTERPRETED, EXAMPLE, export)
    assert done.stdout.split() == ["3", "1"], done.stderr


def test_a_missing_policy_is_named(export):
    done = python(EXAMPLE, export, "--dtype", "bf16")
    assert done.returncode == 1
    assert "has no triton_splitk_bf16_rcr" in done.stderr
