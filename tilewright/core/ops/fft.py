"""Defines FFT problems: batches of 1D to 3D transforms, identified by rocFFT's token."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import ClassVar, NamedTuple, Self

from tilewright.core.dtypes import element_bytes, parse_dtype
from tilewright.core.errors import TilewrightError
from tilewright.core.ops.base import MAX_SIZE, Problem, Shape, Variant

Sizes = tuple[int, ...]  # one for each dimension, row-major: the last is the contiguous one

PRECISIONS = {"fp16": "half", "fp32": "single", "fp64": "double"}

_NUMBER = "[0-9]{1,30}"
_LIST = f"{_NUMBER}(?:_{_NUMBER})*"
_TOKEN = (
    f"(?P<domain>complex|real)_(?P<direction>forward|inverse)_len_(?P<lengths>{_LIST})"
    f"_(?P<precision>half|single|double)_(?P<placement>ip|op)_batch_(?P<batch>{_NUMBER})"
    f"_istride_(?P<istride>{_LIST})_(?P<itype>r|[ch][ip])"
    f"_ostride_(?P<ostride>{_LIST})_(?P<otype>r|[ch][ip])"
    f"_idist_(?P<idist>{_NUMBER})_odist_(?P<odist>{_NUMBER})"
    f"_ioffset_(?P<ioffset>{_NUMBER}_{_NUMBER})_ooffset_(?P<ooffset>{_NUMBER}_{_NUMBER})"
    f"(?P<callbacks>_cb)?(?P<scaled>_scale)?(?:_multigpu_(?P<devices>{_NUMBER}))?"
)


class FftOperand(NamedTuple):
    """The memory layout of a transform's input or output, in real or complex elements."""

    lengths: Sizes
    strides: Sizes
    distance: int
    batch: int
    is_complex: bool
    element_bytes: int

    @property
    def axes(self) -> list[tuple[int, int]]:
        """The length and the stride of the batch, then of each dimension."""
        return [(self.batch, self.distance), *zip(self.lengths, self.strides, strict=True)]

    @property
    def elements(self) -> int:
        return self.batch * math.prod(self.lengths)

    @property
    def span(self) -> int:
        """The number of elements from the first to the last, including the gaps."""
        return 1 + sum((length - 1) * stride for length, stride in self.axes)

    @property
    def span_bytes(self) -> int:
        return self.span * self.element_bytes

    @property
    def is_nested(self) -> bool:
        """Whether each axis's stride clears all the finer axes, so that no elements overlap."""
        extent = 1
        for length, stride in sorted(self.axes, key=lambda axis: axis[1]):
            if length > 1 and stride < extent:
                return False
            extent += (length - 1) * stride
        return True


class FftExtras(NamedTuple):
    """Token options that no suite uses. They keep imported results apart from plain FFTs."""

    planar_input: bool = False
    planar_output: bool = False
    ioffset: Sizes = (0, 0)
    ooffset: Sizes = (0, 0)
    callbacks: bool = False
    scaled: bool = False
    devices: int = 0  # 0 where the token names no count


NO_EXTRAS = FftExtras()


@dataclass(frozen=True)
class Fft(Problem):
    """A batch of transforms with explicit strides and distances. `Fft.of` fills in defaults."""

    op: ClassVar[str] = "fft"
    EXAMPLE: ClassVar[str] = (
        "fft:real_forward_len_100_single_ip_batch_7_istride_1_R_ostride_1_HI"
        "_idist_102_odist_51_ioffset_0_0_ooffset_0_0"
    )

    lengths: Sizes
    dtype: str
    inverse: bool
    real: bool
    in_place: bool
    batch: int
    istride: Sizes
    ostride: Sizes
    idist: int
    odist: int
    extras: FftExtras = NO_EXTRAS

    def __post_init__(self) -> None:
        if not len(self.lengths) == len(self.istride) == len(self.ostride):
            raise TilewrightError(
                f"An FFT of lengths {self.lengths} cannot have istride {self.istride} and ostride "
                f"{self.ostride}. Give one stride for each length."
            )
        _check_rank(self.lengths)
        sizes = (*self.lengths, self.batch, *self.istride, *self.ostride, self.idist, self.odist)
        if min(sizes) < 1 or max(sizes) > MAX_SIZE:
            raise TilewrightError(
                "An FFT's lengths, batch, strides and distances must be from 1 to 2^63 - 1, "
                f"and one is {next(size for size in sizes if not 1 <= size <= MAX_SIZE)}."
            )
        if self.dtype not in PRECISIONS:
            object.__setattr__(self, "dtype", _parse_precision(self.dtype))

    @classmethod
    def of(
        cls,
        lengths: Sizes,
        dtype: str = "fp32",
        *,
        inverse: bool = False,
        real: bool = False,
        in_place: bool = False,
        batch: int = 1,
        istride: Sizes | None = None,
        ostride: Sizes | None = None,
        idist: int | None = None,
        odist: int | None = None,
    ) -> Self:
        """Return a transform whose data is packed, except for the given strides and distances."""
        istride, ispan = _strides_and_distance(
            lengths, istride, real and inverse, real and in_place
        )
        ostride, ospan = _strides_and_distance(
            lengths, ostride, real and not inverse, real and in_place
        )
        idist = ispan if idist is None else idist
        odist = ospan if odist is None else odist
        return cls(lengths, dtype, inverse, real, in_place, batch, istride, ostride, idist, odist)

    @classmethod
    def from_token(cls, token: str) -> Self:
        """Parse a rocFFT token, in upper or lower case."""
        match = re.fullmatch(_TOKEN, token.strip().lower())
        if not match:
            raise TilewrightError(
                f"{token!r} is not a rocFFT token. Copy one from the `Token:` line of "
                f"rocfft-bench, or write one like {cls.EXAMPLE.removeprefix('fft:')}."
            )
        problem = cls(
            lengths=_split(match["lengths"]),
            dtype=match["precision"],
            inverse=match["direction"] == "inverse",
            real=match["domain"] == "real",
            in_place=match["placement"] == "ip",
            batch=int(match["batch"]),
            istride=_split(match["istride"]),
            ostride=_split(match["ostride"]),
            idist=int(match["idist"]),
            odist=int(match["odist"]),
            extras=FftExtras(
                planar_input=match["itype"].endswith("p"),
                planar_output=match["otype"].endswith("p"),
                ioffset=_split(match["ioffset"]),
                ooffset=_split(match["ooffset"]),
                callbacks=bool(match["callbacks"]),
                scaled=bool(match["scaled"]),
                devices=int(match["devices"] or 0),
            ),
        )
        itype, otype = problem._array_types()
        if (match["itype"], match["otype"]) != (itype.lower(), otype.lower()):
            raise TilewrightError(
                f"{token!r} has the wrong array types for a {match['domain']} "
                f"{match['direction']} transform. Write {itype} after istride and {otype} after "
                "ostride."
            )
        return problem

    @classmethod
    def parse(cls, fields: Sequence[str]) -> Self:
        return cls.from_token(":".join(fields))

    @property
    def token(self) -> str:
        extras = self.extras
        itype, otype = self._array_types()
        return (
            f"{'real' if self.real else 'complex'}_{'inverse' if self.inverse else 'forward'}"
            f"_len_{_join(self.lengths)}_{PRECISIONS[self.dtype]}"
            f"_{'ip' if self.in_place else 'op'}_batch_{self.batch}"
            f"_istride_{_join(self.istride)}_{itype}_ostride_{_join(self.ostride)}_{otype}"
            f"_idist_{self.idist}_odist_{self.odist}"
            f"_ioffset_{_join(extras.ioffset)}_ooffset_{_join(extras.ooffset)}"
            f"{'_CB' if extras.callbacks else ''}{'_scale' if extras.scaled else ''}"
            f"{f'_multigpu_{extras.devices}' if extras.devices else ''}"
        )

    @cached_property
    def key(self) -> str:
        return f"{self.op}:{self.token}"

    @property
    def shape(self) -> Shape:
        m, n, k = (*self.lengths, 1, 1)[:3]
        return Shape(m, n, k, self.batch)

    @property
    def variant(self) -> Variant:
        kind = ("c2r" if self.inverse else "r2c") if self.real else "c2c"
        direction = "inverse" if self.inverse else "forward"
        layout = f"{kind}_{direction}_{'ip' if self.in_place else 'op'}"
        return Variant(self.op, self.dtype, layout, self.dtype)

    @property
    def flops(self) -> float:
        """The conventional count: that of a radix-2 transform, whatever the lengths are."""
        points = math.prod(self.lengths)
        return (2.5 if self.real else 5.0) * self.batch * points * math.log2(points)

    @property
    def bytes_moved(self) -> float:
        return float(
            sum(operand.elements * operand.element_bytes for operand in (self.input, self.output))
        )

    @property
    def input(self) -> FftOperand:
        return self._operand(self.istride, self.idist, is_complex=not self.real or self.inverse)

    @property
    def output(self) -> FftOperand:
        return self._operand(self.ostride, self.odist, is_complex=not (self.real and self.inverse))

    @property
    def buffer_bytes(self) -> Sizes:
        """The sizes to allocate: the input's and the output's, or one size if in place."""
        spans = self.input.span_bytes, self.output.span_bytes
        return (max(spans),) if self.in_place else spans

    def why_invalid(self) -> str | None:
        """Return why these strides and distances cannot be run, or None."""
        for name, operand in (("output", self.output), ("input", self.input)):
            if not operand.is_nested:
                return (
                    f"{name} elements overlap or interleave: "
                    f"lengths {_join(operand.lengths, 'x')}, strides {_join(operand.strides, ',')},"
                    f" batch {operand.batch}, distance {operand.distance}"
                )
        if not self.in_place:
            return None
        source, result = self.input.axes, self.output.axes
        if self.real:
            # A row of reals and its Hermitian half line up only where both are packed.
            (_, istep), (_, ostep) = source.pop(), result.pop()
            if self.lengths[-1] > 1 and (istep, ostep) != (1, 1):
                return "an in-place real transform needs a last stride of 1 on both sides"
        ibytes, obytes = self.input.element_bytes, self.output.element_bytes
        for (length, istep), (_, ostep) in zip(source, result, strict=True):
            if length > 1 and istep * ibytes != ostep * obytes:
                return (
                    f"the two sides of an in-place transform disagree: the input steps by "
                    f"{istep * ibytes} bytes where the output steps by {ostep * obytes}"
                )
        return None

    def _operand(self, strides: Sizes, distance: int, *, is_complex: bool) -> FftOperand:
        lengths = _hermitian_lengths(self.lengths) if self.real and is_complex else self.lengths
        size = int(element_bytes(self.dtype)) * (2 if is_complex else 1)
        return FftOperand(lengths, strides, distance, self.batch, is_complex, size)

    def _array_types(self) -> tuple[str, str]:
        kind = "H" if self.real else "C"
        itype = kind + ("P" if self.extras.planar_input else "I")
        otype = kind + ("P" if self.extras.planar_output else "I")
        if not self.real:
            return itype, otype
        return (itype, "R") if self.inverse else ("R", otype)


def _hermitian_lengths(lengths: Sizes) -> Sizes:
    return (*lengths[:-1], lengths[-1] // 2 + 1)


@lru_cache(maxsize=1 << 15)  # the suites ask for each length in 16 kinds of transform
def _strides_and_distance(
    lengths: Sizes, strides: Sizes | None, hermitian: bool, padded: bool
) -> tuple[Sizes, int]:
    """Return an operand's strides, packed unless given, and the distance between transforms."""
    _check_rank(lengths)
    if hermitian:
        lengths = _hermitian_lengths(lengths)
    elif padded:
        lengths = (*lengths[:-1], 2 * _hermitian_lengths(lengths)[-1])
    if strides is None:
        strides = tuple(math.prod(lengths[axis + 1 :]) for axis in range(len(lengths)))
    # The zip is not strict, because `Fft` reports strides of the wrong rank.
    return strides, max((n * step for n, step in zip(lengths, strides, strict=False)), default=1)


def _check_rank(lengths: Sizes) -> None:
    if not 1 <= len(lengths) <= 3:
        raise TilewrightError(f"An FFT cannot have {len(lengths)} lengths. Give one, two or three.")


def _parse_precision(text: str) -> str:
    dtype = parse_dtype(text)
    if dtype not in PRECISIONS:
        raise TilewrightError(f"There is no FFT in {dtype}. Choose from: {', '.join(PRECISIONS)}.")
    return dtype


def _split(text: str) -> Sizes:
    return tuple(map(int, text.split("_")))


def _join(sizes: Sizes, separator: str = "_") -> str:
    return separator.join(map(str, sizes))
