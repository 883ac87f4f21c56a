"""The CPU's vendor FFT: scipy.fft, on strided views of host memory."""

from functools import partial
from importlib.metadata import version

import numpy as np

from tilewright.core.built_in_families import VENDOR_SCIPY_FFT
from tilewright.core.instances import Config
from tilewright.core.ops.base import Problem
from tilewright.core.ops.fft import Fft
from tilewright.gpu_runner.kernel import Addresses, Kernel
from tilewright.gpu_runner.operands.memory import fft_view


class ScipyFft:
    family, title = VENDOR_SCIPY_FFT.name, "SciPy"

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self.version = f"scipy-{version('scipy')}"

    def prepare(self, problem: Problem, config: Config) -> Kernel:
        import scipy.fft  # slow to import, and many plans have no FFT

        assert isinstance(problem, Fft)
        source, result, dtype = problem.input, problem.output, problem.dtype
        transform = partial(
            getattr(scipy.fft, f"{'i' * problem.inverse}{'r' * problem.real}fftn"),
            s=problem.lengths,
            axes=range(1, len(problem.lengths) + 1),
            norm="forward" if problem.inverse else "backward",  # so that neither is scaled
            overwrite_x=problem.in_place,
            workers=self._threads,
        )
        written = "x" if problem.in_place else "c"

        def launch(addresses: Addresses) -> None:
            answer = transform(fft_view(addresses["x"], source, dtype))
            output = fft_view(addresses[written], result, dtype)
            # SciPy takes no output array, so unless it worked in place the time includes a copy.
            if not np.may_share_memory(answer, output):
                output[...] = answer

        return Kernel(launch)
