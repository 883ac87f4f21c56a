"""What hipFFT and cuFFT have in common: the arguments of a plan, and the meaning of a status."""

import itertools
from ctypes import Array, c_longlong
from dataclasses import dataclass
from typing import NamedTuple, Self

from tilewright.core.ops.base import Problem
from tilewright.core.ops.fft import Fft, Side
from tilewright.gpu_runner.kernel import CannotRun, Skipped
from tilewright.gpu_runner.vendors.base import LibraryError

_OUT_OF_MEMORY = 2
_REFUSALS = {4: "invalid value", 8: "invalid size", 14: "not implemented", 16: "not supported"}


def check_status(status: int, title: str) -> None:
    if status == _OUT_OF_MEMORY:
        raise Skipped(f"the device has too little memory for {title}'s plan")
    if status in _REFUSALS:
        raise CannotRun(f"{title} does not support this problem ({_REFUSALS[status]})")
    if status:
        raise LibraryError(f"{title} status {status}")


class Embedding(NamedTuple):
    """A side's layout as these libraries take it: part of a larger array, with one stride."""

    lengths: Array[c_longlong]
    stride: int
    distance: int

    @classmethod
    def of(cls, side: Side) -> Self:
        lengths = [side.lengths[0]]
        steps = itertools.pairwise(side.strides)
        for length, (outer, inner) in zip(side.lengths[1:], steps, strict=True):
            if outer % inner or outer // inner < length:
                raise CannotRun(
                    f"the vendor's library needs each stride to be a multiple of the next and to "
                    f"step over it, which {side.strides} do not"
                )
            lengths.append(outer // inner)
        return cls((c_longlong * len(lengths))(*lengths), side.strides[-1], side.distance)


@dataclass(frozen=True)
class FftCall:
    kind: str  # C2C, R2C or C2R; in double precision Z2Z, D2Z or Z2D
    lengths: Array[c_longlong]
    input: Embedding
    output: Embedding
    batch: int
    direction: tuple[int, ...]  # the last argument of a complex transform; a real one has none
    result: str  # the tensor that is written

    @classmethod
    def of(cls, fft: Problem) -> Self:
        assert isinstance(fft, Fft)
        letters = "RC" if fft.dtype == "fp32" else "DZ"
        return cls(
            kind=f"{letters[fft.input.is_complex]}2{letters[fft.output.is_complex]}",
            lengths=(c_longlong * len(fft.lengths))(*fft.lengths),
            input=Embedding.of(fft.input),
            output=Embedding.of(fft.output),
            batch=fft.batch,
            direction=() if fft.real else (1 if fft.inverse else -1,),
            result="x" if fft.in_place else "c",
        )
