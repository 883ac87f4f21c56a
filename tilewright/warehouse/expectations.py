"""Runs Great Expectations in a child process, which serves this process for as long as it lives.

Importing that library takes several seconds. In a process of its own it loads on another core
while Dagster loads and the files are read. The child ends when its standard input closes.
"""

import atexit
import gc
import importlib.util
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from tilewright.core.errors import TilewrightError

_REQUEST_LOCK = threading.Lock()


class ExpectedRange(NamedTuple):
    """An array of floats that must lie within bounds. NaN stands for no value, and passes."""

    values: Any
    minimum: float
    maximum: float


def start_validator() -> None:
    """Start loading Great Expectations now, for a validation that will follow."""
    with _REQUEST_LOCK:
        _validator()


def rows_out_of_range(rules: Mapping[str, ExpectedRange]) -> dict[str, list[int]]:
    """Return the indices of the values that break each rule. A rule's key is its description."""
    with _REQUEST_LOCK:
        child = _validator()
        assert child.stdin and child.stdout
        try:
            pickle.dump({reason: tuple(rule) for reason, rule in rules.items()}, child.stdin)
            child.stdin.flush()
            broken: dict[str, list[int]] = pickle.load(child.stdout)
        except BaseException as error:  # also Ctrl-C, or the next request would get this answer
            child.kill()
            _validator.cache_clear()
            if isinstance(error, EOFError | BrokenPipeError | pickle.UnpicklingError):
                raise TilewrightError(
                    f"The process that runs Great Expectations ended with status {child.wait()}, "
                    "perhaps for want of memory. The rows that it was checking were not stored."
                ) from error
            raise
    return broken


@cache
def _validator() -> "subprocess.Popen[bytes]":
    settings = {"GX_ANALYTICS_ENABLED": "false", "PYTHONPATH": os.pathsep.join(sys.path)}
    child = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | settings,
        process_group=0,  # Ctrl-C is for the parent to handle
    )
    atexit.register(child.kill)
    return child


def _serve() -> None:
    """Answer requests until the parent goes away."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not reach the answers
    gc.disable()  # the import makes a million objects that all stay alive
    _defer_scipy_stats()
    import great_expectations as gx
    import pandas

    gc.freeze()
    gc.enable()
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = {"globally": False}
    asset = context.data_sources.add_pandas("loads").add_dataframe_asset("load")
    batches = asset.add_batch_definition_whole_dataframe("rows")
    while True:
        rules = pickle.load(sys.stdin.buffer)
        frame = pandas.DataFrame({reason: values for reason, (values, _, _) in rules.items()})
        expectations = [
            gx.expectations.ExpectColumnValuesToBeBetween(
                column=reason, min_value=minimum, max_value=maximum
            )
            for reason, (_, minimum, maximum) in rules.items()
        ]
        report = batches.get_batch({"dataframe": frame}).validate(
            gx.ExpectationSuite("results", expectations), result_format="COMPLETE"
        )
        broken = {r.expectation_config.kwargs["column"]: _failed_rows(r) for r in report.results}
        pickle.dump(broken, answers)
        answers.flush()


def _defer_scipy_stats() -> None:
    """Load scipy.stats only if it is used. It is a quarter of the import, and no rule needs it."""
    import scipy

    spec = importlib.util.find_spec("scipy.stats")
    assert spec and spec.loader
    spec.loader = importlib.util.LazyLoader(spec.loader)
    scipy.stats = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(scipy.stats)


def _failed_rows(result: Any) -> list[int]:
    rows: list[int] = result.result.get("unexpected_index_list", [])
    if not result.success and not rows:  # this is how an expectation says that it could not run
        raise RuntimeError(f"Great Expectations could not apply a rule: {result.exception_info}")
    return rows


if __name__ == "__main__":
    with suppress(BrokenPipeError, EOFError, pickle.UnpicklingError):  # the parent has gone
        _serve()
