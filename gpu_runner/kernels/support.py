"""Launches of the kernels that serve every op: comparing outputs, and holding the stream."""

from gpu_runner.kernels.launches import Build, Launch, Parameter, pointer

COMPARE_GROUPS = 512


def compare(dtype: str, count: int) -> Launch:
    """Each workgroup writes its worst error and its largest expected value to `maxima`."""
    parameters = (
        pointer("c", dtype),
        pointer("expected", "fp32"),
        pointer("maxima", "fp32"),
        Parameter("count", "i64"),
    )
    build = Build("support", "compare", parameters, (("BLOCK", 2048),), warps=8)
    return Launch(build, COMPARE_GROUPS, ("c", "expected", "maxima", count))


def spin(turns: int) -> Launch:
    build = Build("support", "spin", (pointer("sink", "fp32"), Parameter("turns", "i64")), warps=1)
    return Launch(build, 1, ("sink", turns))
