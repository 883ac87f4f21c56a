"""Compares the tensors that a function returns with those that are expected of it."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from tilewright.gpu_runner.kernel import Wrong

# The largest error, relative to the largest expected value, by the bytes of the narrowest float.
# Triton multiplies fp32 matrices as tf32, which has the precision of fp16.
_TOLERANCES = {1: 0.15, 2: 0.01, 4: 0.005, 8: 1e-6}
_BF16_TOLERANCE = 0.03
_CHUNK = 1 << 26  # elements that are compared at once, which bounds the memory that it takes


def tensors_in(value: object) -> list[Any]:
    """Return the tensors in a nest of tuples, lists and mappings, in order."""
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, tuple | list):
        return [tensor for item in value for tensor in tensors_in(item)]
    return []


def tolerance_for(values: object) -> float:
    """Return the relative error that suits the least precise floats among `values`, or 0."""
    dtypes = {tensor.dtype for tensor in tensors_in(values)}
    floats = [dtype.to_real() for dtype in dtypes if dtype.is_floating_point or dtype.is_complex]
    return max(
        (_BF16_TOLERANCE if d == torch.bfloat16 else _TOLERANCES[d.itemsize] for d in floats),
        default=0.0,
    )


def relative_error(actual: object, expected: object) -> float:
    """Return the worst error of any tensor, relative to that tensor's largest expected value.

    It is infinite if a value is not finite where the expected one is, or if integers differ. Bytes
    are taken for quantised values, in which half a step is rounding and no error.
    """
    found, wanted = tensors_in(actual), tensors_in(expected)
    if [tensor.shape for tensor in found] != [tensor.shape for tensor in wanted]:
        raise Wrong(f"it returns {_shapes(found)}, where {_shapes(wanted)} is expected")
    return max(map(_tensor_error, found, wanted), default=0.0)


def _shapes(tensors: list[Any]) -> str:
    return " and ".join(f"a tensor of {tuple(t.shape)}" for t in tensors) or "no tensor"


def _tensor_error(actual: Any, expected: Any) -> float:
    actual, expected = actual.detach(), expected.detach().to(actual.device)
    is_whole = not any(t.is_floating_point() or t.is_complex() for t in (actual, expected))
    if is_whole and actual.dtype not in (torch.int8, torch.uint8):
        return 0.0 if torch.equal(actual.long(), expected.long()) else math.inf
    worst = largest = 0.0
    for found, wanted in zip(_chunks(actual), _chunks(expected), strict=True):
        error, size = _norms(found - wanted, wanted)
        if not math.isfinite(error + size):  # masked scores are -inf, and must be so in both
            alike = (found == wanted) | (found.isnan() & wanted.isnan())
            error, size = _norms((found - wanted).where(~alike, 0), wanted.nan_to_num(0, 0, 0))
        if not math.isfinite(error):
            return math.inf
        worst, largest = max(worst, error - 0.5 * is_whole), max(largest, size)
    return worst / largest if largest else worst


def _chunks(tensor: Any) -> Iterator[Any]:
    for chunk in tensor.reshape(-1).split(_CHUNK) if tensor.numel() else ():
        is_wide = chunk.is_complex() or chunk.dtype == torch.float64
        yield chunk if is_wide else chunk.float()


def _norms(*tensors: Any) -> list[float]:
    """Return each tensor's largest magnitude, with one wait for the device."""
    norms = [torch.linalg.vector_norm(tensor, math.inf).double() for tensor in tensors]
    return list(torch.stack(norms).tolist())
