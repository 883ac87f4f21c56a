"""Tests a program's build command: one call for a round, cached by version."""

import json

import pytest

from tests.gpu_runner.programs.described import CK_TILE_KERNEL, instance, outcomes, program, script
from tilewright.core.errors import TilewrightError
from tilewright.core.targets import BUILT_IN_TARGETS
from tilewright.gpu_runner.processes.compile_pool import CompilePool

TARGET = BUILT_IN_TARGETS["gfx942"]
MAKE = """
cp "$1" listing.json; shift; echo "$@" >> builds
for name; do
    case $name in *$(cat broken)) echo "error: bad $name"; exit 1;; esac
    printf '#!/bin/sh\\necho {\\\\"time_us\\\\": 2}' > $name; chmod +x $name
done
"""


@pytest.fixture
def build(tmp_path):
    """Build some levels of x. Return the failures, the command's calls and the provider."""
    script(tmp_path / "make", MAKE)

    def build(levels, version="1", broken="none"):
        (tmp_path / "broken").write_text(broken)
        (tmp_path / "builds").write_text("")
        command = '["./make", "{configs}", "{name}"]'
        provider = program(
            tmp_path, program='"./{name}"', name='"k{x}"', build=command, version=version
        )
        jobs = provider.jobs([instance(x=x) for x in levels], TARGET)
        with CompilePool(1, 60) as pool:
            done = dict(pool.run_all(job for job in jobs if not job.is_built()))
        failed = [failure.reason for failure in done.values() if failure]
        return failed, (tmp_path / "builds").read_text().splitlines(), provider

    return lambda levels, version="1", **options: build(levels, f'"{version}"', **options)


def test_only_new_configs_are_built_and_all_at_once(build, tmp_path):
    assert build([1, 2, 2])[:2] == ([], ["k1 k2"])
    *_, calls, provider = build([1, 2, 3, 4])
    assert calls == ["k3 k4"]
    assert json.loads((tmp_path / "listing.json").read_text())["configs"][0] == {
        "name": "k3", "dtype": "fp16", "out_dtype": "fp16", "layout": "rcr", "x": 3
    }  # fmt: skip
    assert outcomes(provider, [instance(x=3)])[0].time_us == 2
    assert build([1, 2], version="2")[1] == ["k1 k2"]
    # Version 2 has overwritten two of version 1's programs.
    assert build([1, 2, 3])[1] == ["k1 k2"]


def test_a_config_that_does_not_build_costs_only_itself(build):
    failed, _, provider = build([1, 2, 3, 4, 5], broken="k3")
    assert failed == ["it does not compile: the build ended with exit status 1: error: bad k3"]
    jobs = provider.jobs([instance(x=x) for x in range(1, 6)], TARGET)
    assert [job.is_built() for job in jobs] == [True, True, False, True, True]


def test_a_command_that_builds_nothing_stops_the_run(build):
    with pytest.raises(TilewrightError, match=r"has made nothing.*error: bad k1"):
        build([1, 2], broken="")


def test_ck_tile_builds_a_target_for_each_kernel(tmp_path):
    provider = program(tmp_path, {}, preset='"ck_tile"', version='"1"')
    configs = [{}, {"tile_k": 64}, {"tile_k": 96}, {"warp_m": 4}]  # CMake lacks the last two
    instances = [instance(**{**CK_TILE_KERNEL, "split_k": 1, **config}) for config in configs]
    jobs = provider.jobs(instances, TARGET)
    script(tmp_path / "cmake", 'echo "$@" > seen; shift 3; mkdir bin; cd bin; touch "$@"')
    jobs[0].merged(jobs).run()
    words = (tmp_path / "seen").read_text().split()
    assert words[:3] == ["--build", ".", "--target"]
    assert [word[:34] for word in words[3:]] == ["benchmark_gemm_universal_fp16_rcr_"] * 2
