"""Which FFTs are planned ahead, with a pool and a library that run in this process."""

import threading
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from tilewright.core.instances import Config, Instance
from tilewright.core.ops.fft import Fft
from tilewright.gpu_runner import fft_planning
from tilewright.gpu_runner.kernel import CannotRun

FFTS = [Instance(Fft.of((length,)), "vendor_hipfft", Config()) for length in range(2, 102)]


@pytest.fixture
def plan(monkeypatch, tmp_path):
    """Plans instances with a version of the library, and returns the problems that it was given."""
    planned = []

    def prepare(problem, config):
        planned.append(problem)
        if problem.lengths == (13,):
            raise CannotRun("no plan could be made")

    pool = SimpleNamespace(run_all=lambda jobs: ((job, job.run()) for job in jobs))
    library = SimpleNamespace(prepare=prepare)
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path))
    monkeypatch.setattr(fft_planning, "usable_cores", lambda: 4)
    monkeypatch.setattr(fft_planning, "CompilePool", lambda *_: nullcontext(pool))
    monkeypatch.setattr(fft_planning, "_libraries", lambda _: {"vendor_hipfft": library})

    def plan(instances, version="1"):
        planned.clear()
        versions = {"vendor_hipfft": version}
        device = SimpleNamespace(backend="hip", arch="gfx942", driver="HIP 7", versions=versions)
        process = SimpleNamespace(device=device, environment={})
        fft_planning.plan_ffts(process, instances, 1, threading.Event())
        return list(planned)

    return plan


def test_each_valid_fft_is_planned_once_for_a_version_of_the_library(plan):
    invalid = Instance(Fft.of((8,), batch=2, idist=3), "vendor_hipfft", Config())
    problems = [instance.problem for instance in FFTS]
    assert plan([invalid, *FFTS]) == problems
    assert plan(FFTS) == []
    assert plan(FFTS, version="2") == problems


def test_no_process_starts_for_a_few_ffts_or_a_missing_library(plan):
    assert plan(FFTS[:20]) == plan(FFTS, version="not installed") == []
