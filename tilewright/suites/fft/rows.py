"""A row of a rocFFT suite: a problem, and what the suite says about it."""

from dataclasses import dataclass
from typing import NamedTuple

from tilewright.core.ops.fft import PRECISIONS, Fft, Sizes

COLUMNS = (
    "suite", "tag", "length", "batch", "precision", "direction", "inplace", "real",
    "istride", "ostride", "idist", "odist", "min_wgs", "max_wgs", "full_token", "scaling",
)  # fmt: skip


class Tuning(NamedTuple):
    """What rocFFT's own tuner is told: the work-group sizes to try, and how to key its result."""

    min_wgs: int = 64
    max_wgs: int = 512
    full_token: bool = False


DEFAULT_TUNING = Tuning()


@dataclass(frozen=True, slots=True)
class Row:
    problem: Fft
    tag: str  # names a plot in rocFFT, and may contradict the problem: never key on it
    tuning: Tuning = DEFAULT_TUNING
    states_layout: bool = False  # whether the suite spells out the strides and distances
    scaling: str = ""  # "strong" or "weak" in the scaling suites
    devices: int = 1
    ranks: int = 1

    def columns(self, suite: str) -> dict[str, str]:
        """The row under `COLUMNS`, in rocFFT's spelling. `suite` is the name without `fft/`."""
        fft = self.problem
        layout = (join_sizes(fft.istride), join_sizes(fft.ostride), fft.idist, fft.odist)
        values = (
            suite,
            self.tag,
            join_sizes(fft.lengths),
            fft.batch,
            PRECISIONS[fft.dtype],
            1 if fft.inverse else -1,
            _flag(fft.in_place),
            _flag(fft.real),
            *(layout if self.states_layout else ("", "", "", "")),
            self.tuning.min_wgs,
            self.tuning.max_wgs,
            _flag(self.tuning.full_token),
            self.scaling,
        )
        return dict(zip(COLUMNS, map(str, values), strict=True))


def join_sizes(sizes: Sizes) -> str:
    return "x".join(map(str, sizes))


def _flag(value: bool) -> str:
    return "true" if value else "false"
