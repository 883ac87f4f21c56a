"""One row of AITER's tuned CSV, in the columns that its family has today."""

from typing import NamedTuple

from tilewright.core.instances import Config
from tilewright.core.ops.base import Shape, Variant
from tilewright.core.ops.gemm import Gemm
from tilewright.core.ops.gemm_preshuffle import GemmPreshuffle
from tilewright.core.targets import Target

_TORCH_NAMES = {
    "fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp4": "float4_e2m1fn_x2",
    "fp8": "float8_e4m3fn", "bf8": "float8_e5m2",
}  # fmt: skip


class Choice(NamedTuple):
    variant: Variant
    shape: Shape
    config: Config
    time_us: float | None  # None unless this very instance was timed


def file_family(variant: Variant, kernel: Config) -> str:
    """AITER's name for the file, such as `a8w8_blockscale`."""
    types = "bf16" if variant.scaling in ("none", "tensor") else "a8w8"
    parts = {
        "a4w4" if variant.dtype == "fp4" else types: True,
        "blockscale": variant.scaling == "block",
        "bpreshuffle": variant.op == GemmPreshuffle.op,
        "batched": _is_batched(kernel),
    }
    return "_".join(part for part, holds in parts.items() if holds)


def key_cells(choice: Choice, target: Target) -> dict[str, object]:
    variant, (m, n, k, batch), config, _ = choice
    cells: dict[str, object] = {"gfx": target.arch, "cu_num": target.cu_count}
    if _is_batched(config) or batch > 1:
        cells["B"] = batch
    cells |= {"M": m, "N": n, "K": k}
    if "solidx" in config.axes:
        cells |= {
            "bias": variant.bias,
            "dtype": _torch_dtype(variant.dtype, target),
            "outdtype": _torch_dtype(variant.out_dtype, target),
            "scaleAB": variant.scaling != "none",
            "bpreshuffle": variant.op == GemmPreshuffle.op,
        }
    elif variant.scaling == "rowwise":
        cells["q_dtype_w"] = _torch_dtype(variant.dtype, target)
    return cells


def kernel_cells(choice: Choice) -> dict[str, object]:
    variant, shape, config, time_us = choice
    axes, split_k = config.axes, config.split_k
    by_index = "solidx" in axes
    problem = Gemm(*shape[:3], variant.dtype, batch=shape.batch, out_dtype=variant.out_dtype)
    written = {"log2": split_k.bit_length() - 1, "count": split_k}.get(str(axes["split_as"]), 0)
    return {
        # Files from before that column held only CK's kernels. The a4w4 files never had it.
        **({} if variant.dtype == "fp4" else {"libtype": axes.get("libtype", "ck")}),
        **({"solidx": axes["solidx"]} if by_index else {"kernelId": axes["kernel_id"]}),
        "splitK": written,
        "us": time_us,
        "kernelName": str(axes["kernel_name"]).replace("{split_k}", str(split_k)),
        "tflops": time_us and round(problem.flops / time_us / 1e6, 2),
        "bw": time_us and round(problem.bytes_moved / time_us / 1e3, 2),
        "err_ratio" if by_index else "errRatio": None,  # an import keeps only the verdict
    }


def _is_batched(kernel: Config) -> bool:
    return "batched" in str(kernel.axes["kernel_name"])


def _torch_dtype(dtype: str, target: Target) -> str:
    name = f"torch.{_TORCH_NAMES.get(dtype, dtype)}"
    is_fnuz = dtype in ("fp8", "bf8") and target.arch == "gfx942"
    return name.removesuffix("fn") + "fnuz" if is_fnuz else name
