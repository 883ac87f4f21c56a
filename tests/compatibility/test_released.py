"""What each release wrote or took still opens, and gives the answers that it gave then.

A later release may add columns, flags, keys and names. It may not change or drop one.
"""

import csv
import functools
import gzip
import io
import json
import re
import runpy
import shlex
import shutil
import tarfile
from collections import Counter
from pathlib import Path

import pytest

import tilewright
from tests.compatibility.harness import (
    invoke,
    launch_example_kernel,
    list_dagster_names,
    list_flags,
    list_picks,
    list_signatures,
    webhook,
)
from tilewright.cli import main
from tilewright.core.built_in_families import BUILT_IN_FAMILIES
from tilewright.core.instances import Instance

RELEASES = sorted((Path(__file__).parent / "released").iterdir())
FIRST_EXPORTS = [
    f"export {kind} --target h100 -o exports" for kind in ("cpp", "python", "json", "triton")
]


class Release:
    """A copy of a release's project folder and home, with the answers that it recorded."""

    def __init__(self, source, folder):
        self.source, self.folder, self.home = source, folder, folder / "home"
        self.answers = json.loads(gzip.decompress((source / "answers.json.gz").read_bytes()))
        self.is_first = source.name == "0.1.0"

    def run(self, line, status=0):
        result = invoke(main, line)
        assert result.exit_code == status, f"{line}\n{result.output}"
        return result.stdout

    def sql(self, query):
        return json.loads(self.run(f"sql --format json {shlex.quote(query)}"))

    def assert_views_unchanged(self, *views):
        for view in views or self.answers["views"]:
            released = self.answers["views"][view]
            columns = ", ".join(f'"{name}"' for name in released["columns"])
            rows = self.sql(f"SELECT {columns} FROM {view} ORDER BY ALL")
            assert_keeps([list(row.values()) for row in rows], released["rows"], view)

    def assert_answers_unchanged(self, *commands):
        lines = [line for line in self.answers["commands"] if line.startswith(commands)]
        assert lines
        for line in lines:
            released = self.answers["commands"][line]
            parse = json.loads if line.endswith("json") else _parse_csv
            # Mood's test was the default until 0.2.0, and now needs its flag.
            is_mood = self.is_first and line.startswith("compare") and "--test" not in line
            stdout = self.run(line + " --test mood" * is_mood, released["status"])
            assert_keeps(parse(stdout), parse(released["stdout"]), line)


def _parse_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


def assert_keeps(found, released, where):
    """Assert equality, except that an object may have new keys and a float may round otherwise."""
    if isinstance(released, dict):
        assert released.keys() <= found.keys(), where
        for key, value in released.items():
            assert_keeps(found[key], value, f"{where}: {key}")
    elif isinstance(released, list):
        assert len(found) == len(released), where
        for index, value in enumerate(released):
            assert_keeps(found[index], value, f"{where}[{index}]")
    elif isinstance(released, float):
        assert found == pytest.approx(released, rel=1e-9), where
    else:
        assert found == released, where


@pytest.fixture(scope="session")
def upgraded(tmp_path_factory):
    """Unpacks a release's files and opens its home once, since that may rebuild the database."""

    @functools.cache
    def unpack(source):
        folder = tmp_path_factory.mktemp("released")
        shutil.copytree(source / "project", folder, dirs_exist_ok=True)
        with tarfile.open(source / "home.tar.xz") as archive:
            archive.extraction_filter = lambda member, _: member  # the archive is our own
            archive.extractall(folder)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TILEWRIGHT_HOME", str(folder / "home"))
            Release(source, folder).sql("SELECT 1")
        return folder

    return unpack


def _copy_release(request, upgraded, tmp_path, monkeypatch):
    shutil.copytree(upgraded(request.param), tmp_path, symlinks=True, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILEWRIGHT_HOME", str(tmp_path / "home"))
    return Release(request.param, tmp_path)


release = pytest.fixture(_copy_release, params=RELEASES, ids=lambda path: path.name, name="release")
# 0.1.0 had no Python API, named sizes or decorator.
later_release = pytest.fixture(
    _copy_release, params=RELEASES[1:], ids=lambda path: path.name, name="later_release"
)


def test_the_views_keep_their_rows_and_types_also_after_a_rebuild(release):
    release.assert_views_unchanged()
    release.run("rebuild")
    release.assert_views_unchanged()
    release.assert_answers_unchanged("policy", "select --target cpu")
    columns = release.sql("SELECT table_name, column_name, data_type FROM duckdb_columns()")
    assert {tuple(column.values()) for column in columns} >= {
        (view, name, kind)
        for view, released in release.answers["views"].items()
        for name, kind in released["columns"].items()
    }


def test_the_commands_give_the_same_answers(release):
    release.assert_answers_unchanged("select", "policy", "regressions", "compare", "suites")


def has_uneven_split(path, buckets):
    k = int(path.stem.partition("-K=")[2] or 0)
    return k and any(k % (e["NUM_KSPLIT"] * e["BLOCK_SIZE_K"]) for e in buckets.values())


def test_the_exports_keep_their_names_and_picks(release):
    for line in release.answers.get("exports", FIRST_EXPORTS):
        release.run(line)
    old, new = release.source / "exports", release.folder / "exports"
    paths = [path.relative_to(old) for path in old.rglob("*.*")]
    assert all((new / path).is_file() for path in paths)
    for path in paths:
        if path.suffix == ".json":
            released = json.loads((old / path).read_text())
            for family in released.get("families", ()):
                del family["findings"]  # sentences for people
            # AITER cannot run an uneven split as it is written.
            if not (release.is_first and has_uneven_split(path, released)):
                assert_keeps(json.loads((new / path).read_text()), released, str(path))

    policy = "triton_splitk_fp16_rcr"
    before, after = (runpy.run_path(folder / "tilewright_h100.py")[policy] for folder in (old, new))
    for shape in (release.folder / "picks.txt").read_text().split():
        m, n, k = map(int, shape.split("x"))
        assert after(m, n, k) == before(m, n, k)
        assert after(m=m, n=n, k=k, batch=3) == before(m=m, n=n, k=k, batch=3)
    header = (new / "tilewright_h100.hpp").read_text()
    assert all(name in header for name in (policy, "struct Config", "kKernels", "select("))


def test_load_policy_picks_as_the_python_export_that_was_written_with_it(release):
    exports = release.source / "exports"
    policy = tilewright.load_policy(exports / "tilewright_h100.json")
    select = runpy.run_path(exports / "tilewright_h100.py")["triton_splitk_fp16_rcr"]
    for shape in (release.folder / "picks.txt").read_text().split():
        m, n, k = map(int, shape.split("x"))
        assert policy.select(m=m, n=n, k=k) == select(m, n, k)


def test_stored_rows_are_recognised_when_imported_again(release):
    release.run("import logs later.csv home/runs/cpu/2026-03-02/round-1.jsonl")
    release.assert_views_unchanged("loads", "results")


def test_a_manifest_is_resumed_or_extended_and_keeps_its_rounds(release):
    released = json.loads(Path("plan.json").read_text())
    with Path("tilewright.toml").open("a") as settings:  # this machine may have other cores
        settings.write(f'[targets.cpu]\narch = "cpu"\ncu_count = {released["target"]["cu_count"]}')
    manifests = {path: json.loads(path.read_text()) for path in release.home.glob("runs/*/*/ch*")}
    pending, finished = sorted(manifests, reverse=True)

    plan = release.run("plan --target cpu --family bench --date 2026-03-03 --tier 12")
    assert_keeps(json.loads(plan), released, "the pending round")
    assert json.loads(pending.read_text()) == manifests[pending]

    release.run("plan --target cpu --family bench --date 2026-03-02 --tier 12")
    before, after = manifests[finished], json.loads(finished.read_text())
    for key in ("rounds", "instances"):
        assert len(after[key]) > len(before[key])
        assert_keeps(after[key][: len(before[key])], before[key], key)


def test_the_runner_times_a_released_plan_with_a_released_program(release, monkeypatch):
    monkeypatch.setattr("sys.argv", ["gpu_runner", "plan.json", "-o", "results.jsonl"])
    with pytest.raises(SystemExit) as stopped:
        runpy.run_module("tilewright.gpu_runner", run_name="__main__")
    assert stopped.value.code == 0
    rows = [json.loads(line) for line in Path("results.jsonl").read_text().splitlines()]
    assert len(rows) == len(json.loads(Path("plan.json").read_text())["instances"])
    journal = release.home / "runs/cpu/2026-03-02/round-1.jsonl"
    released = json.loads(journal.read_text().splitlines()[0])
    for row in rows:
        assert row.keys() >= released.keys()
        assert (row["status"], row["version"]) == ("ok", released["version"])


def test_the_settings_weights_and_kernel_descriptions_give_the_same_plans(release):
    pytest.importorskip("triton")
    for line, released in release.answers["plans"].items():
        plan = json.loads(release.run(line))
        if "--family" not in line:  # a release may add to the built-in families' configs
            for each in (plan, released):
                each["instances"] = Counter(entry["family"] for entry in each["instances"])
        assert_keeps(plan, released, line)


def test_the_built_in_kernels_still_take_the_configs_of_a_released_plan(release):
    entries = (entry for plan in release.answers["plans"].values() for entry in plan["instances"])
    built_in = [Instance.from_json(e) for e in entries if e["family"] in BUILT_IN_FAMILIES]
    assert built_in
    for each in built_in:
        assert not BUILT_IN_FAMILIES[each.family].why_unsupported(each.problem, each.config)


def test_the_webhook_gets_each_finding_once_and_in_the_same_form(release, monkeypatch):
    with webhook() as (url, messages):
        monkeypatch.setenv("TILEWRIGHT_WEBHOOK_URL", url)
        release.run("regressions --notify", status=1)
        assert messages == []
        (release.home / "notified.json").unlink()
        release.run("regressions --notify", status=1)
    [released], [message] = release.answers["webhook"], messages
    assert_keeps(message, released | {"text": message["text"]}, "the message")


def test_every_command_keeps_its_flags_and_their_choices(release):
    found = list_flags(main)
    for command, flags in release.answers["flags"].items():
        assert found[command].keys() >= flags.keys(), command
        for flag, choices in flags.items():
            assert not found[command][flag] or {*found[command][flag]} >= {*choices}, flag


def test_dagster_keeps_its_names(release):
    definitions = runpy.run_module("pipelines.definitions")["defs"]
    found = list_dagster_names(definitions)
    for kind, names in release.answers["dagster"].items():
        assert set(names) - set(found[kind]) == set(), kind


def test_the_python_api_keeps_its_names_positions_and_defaults(later_release):
    pytest.importorskip("torch")
    found = list_signatures()
    assert_keeps(found, later_release.answers["signatures"], "the API")
    for name, released in later_release.answers["signatures"].items():
        added = (found[name] or {}).keys() - (released or {}).keys()
        assert all(found[name][parameter]["default"] for parameter in added), name


def test_a_workspace_and_a_json_export_give_the_same_ranked_lists(later_release):
    for released in later_release.answers["policies"]:
        filters = released["filters"]
        export = later_release.source / "exports" / f"tilewright_{filters['target']}.json"
        for policy in (
            tilewright.Workspace().policy(**filters),
            tilewright.load_policy(export, **filters),
        ):
            assert list_picks(policy, released["sizes"]) == released["picks"]


def test_the_exports_of_named_sizes_keep_their_names_and_the_order_of_their_sizes(later_release):
    for kind in ("cpp", "python"):
        later_release.run(f"export {kind} --target h200 --family norm -o exports")
    old, new = later_release.source / "exports", later_release.folder / "exports"
    before, after = (runpy.run_path(folder / "tilewright_h200.py") for folder in (old, new))
    for name in before["__all__"]:
        assert after[name](3000, 256) == before[name](rows=3000, cols=256)
        assert after[name](rows=256, cols=3000) == before[name](256, 3000)
    before, after = (
        set(re.findall(r"namespace \w+ \{|constexpr [^=;{]* (?:select|top)\([^)]*\)", text))
        for text in ((folder / "tilewright_h200.hpp").read_text() for folder in (old, new))
    )
    assert any("select(" in declaration for declaration in before) and after >= before


@pytest.mark.parametrize("source", ["cache", "policy_file"])
def test_the_decorator_picks_as_it_did_and_times_nothing(later_release, source, monkeypatch):
    pytest.importorskip("torch")
    from tests.tuning.pretended_device import pretend_gpu

    released = later_release.answers["decorator"]
    monkeypatch.chdir("decorator")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(Path("tuned").absolute()))
    monkeypatch.setattr("triton.__version__", released["triton"])
    if source == "cache":
        Path("double.tilewright.json").unlink()
    gpu = pretend_gpu(monkeypatch)
    assert launch_example_kernel(released[source]["lengths"])[1] == released[source]["picks"]
    assert not gpu.timed


def test_the_decorators_call_counts_and_the_settings_of_its_families_are_read(
    later_release, monkeypatch
):
    monkeypatch.chdir("decorator")
    for line, released in later_release.answers["decorator"]["commands"].items():
        assert_keeps(json.loads(later_release.run(line)), released, line)
    assert "Would store 32 timings" in later_release.run("import tuned/autotune/h100 --dry-run")
