"""Names the solutions of hipBLASLt and cuBLASLt, and says when one beats the library's choice.

A solution is valid only for the build of the library and the problem that it was listed for. The
one exception is `FIRST_CHOICE`, which leaves the choice to the library.
"""

from tilewright.core.instances import Config

HIPBLASLT, CUBLASLT = "vendor_hipblaslt", "vendor_cublaslt"
SOLUTION_FAMILIES = {"hip": HIPBLASLT, "cuda": CUBLASLT}  # by back end

SOLUTION_AXIS = "solution"
FIRST_CHOICE = Config.of({SOLUTION_AXIS: "default"})

# Repeats differ by up to about 2%, and the fastest of many solutions has usually had some luck.
_MIN_SPEEDUP = 1.03


def has_solutions(family: str) -> bool:
    return family in SOLUTION_FAMILIES.values()


def beats_first_choice(time_us: float, first_choice_us: float) -> bool:
    """Return whether a solution is faster by more than noise."""
    return first_choice_us > _MIN_SPEEDUP * time_us
