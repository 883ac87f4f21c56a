"""What each release wrote or took still opens, and gives the answers that it gave then.

A later release may add columns, flags, keys and names. It may not change or drop one.
"""

import csv
import dataclasses
import gzip
import io
import json
import runpy
import shlex
import shutil
import tarfile
from pathlib import Path

import pytest

from tests.compatibility.harness import invoke, list_dagster_names, list_flags, webhook
from tilewright.cli import main
from tilewright.core.built_in_families import BUILT_IN_FAMILIES

RELEASES = sorted((Path(__file__).parent / "released").iterdir())


class Release:
    """A copy of a release's project folder and home, with the answers that it recorded."""

    def __init__(self, source, folder):
        self.source, self.folder, self.home = source, folder, folder / "home"
        self.answers = json.loads(gzip.decompress((source / "answers.json.gz").read_bytes()))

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
            test = " --test mood" * (line.startswith("compare") and "--test" not in line)
            stdout = self.run(line + test, released["status"])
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


@pytest.fixture(scope="session", params=RELEASES, ids=lambda path: path.name)
def upgraded(request, tmp_path_factory):
    """Unpack a release's files and open its home once, since that may rebuild the database."""
    source, folder = request.param, tmp_path_factory.mktemp("released")
    shutil.copytree(source / "project", folder, dirs_exist_ok=True)
    with tarfile.open(source / "home.tar.xz") as archive:
        archive.extraction_filter = lambda member, _: member  # the archive is our own
        archive.extractall(folder)
    release = Release(source, folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEWRIGHT_HOME", str(release.home))
        release.sql("SELECT 1")
    return release


@pytest.fixture
def release(upgraded, tmp_path, monkeypatch):
    shutil.copytree(upgraded.folder, tmp_path, symlinks=True, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILEWRIGHT_HOME", str(tmp_path / "home"))
    return Release(upgraded.source, tmp_path)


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
    for kind in ("cpp", "python", "json", "triton"):
        release.run(f"export {kind} --target h100 -o exports")
    old, new = release.source / "exports", release.folder / "exports"
    paths = [path.relative_to(old) for path in old.rglob("*.*")]
    assert all((new / path).is_file() for path in paths)
    for path in paths:
        if path.suffix == ".json":
            released = json.loads((old / path).read_text())
            for family in released.get("families", ()):
                del family["findings"]  # sentences for people
            if not has_uneven_split(path, released):  # AITER cannot run those as they are written
                assert_keeps(json.loads((new / path).read_text()), released, str(path))

    policy = "triton_splitk_fp16_rcr"
    before, after = (runpy.run_path(folder / "tilewright_h100.py")[policy] for folder in (old, new))
    for shape in (release.folder / "picks.txt").read_text().split():
        m, n, k = map(int, shape.split("x"))
        assert after(m, n, k) == before(m, n, k)
        assert after(m=m, n=n, k=k, batch=3) == before(m=m, n=n, k=k, batch=3)
    header = (new / "tilewright_h100.hpp").read_text()
    assert all(name in header for name in (policy, "struct Config", "kKernels", "select("))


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


def test_the_settings_weights_and_kernel_descriptions_give_the_same_plans(release, monkeypatch):
    pytest.importorskip("triton")
    # A sample depends on the search space, so leave out the kernels that 0.2.0 added on sm_90.
    family = BUILT_IN_FAMILIES["triton_splitk"]
    released_space = dataclasses.replace(
        family, is_legal_config=lambda kernel, *_: kernel not in family.extra_kernels
    )
    monkeypatch.setitem(BUILT_IN_FAMILIES, "triton_splitk", released_space)
    for line, released in release.answers["plans"].items():
        assert_keeps(json.loads(release.run(line)), released, line)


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
