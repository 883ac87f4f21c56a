"""From an imported table to picks and exports."""

import csv
import io
import json
import os
import runpy
import shutil
from pathlib import Path

import pytest

from tests.support import toy_shapes, toy_table, toy_time_us

SHAPES = toy_shapes(70)
AXES = ["tile_m", "tile_n", "tile_k", "split_k"]
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def trained(module_cli):
    module_cli.learns_well = True
    toy_table(SHAPES).write_csv(module_cli.folder / "toy.csv")
    imported = module_cli("import toy.csv")
    assert "Axes: tile_m, tile_n, tile_k, split_k" in imported.stderr
    assert "tilewright train" in module_cli("select --shape 8x8x8", 1).stderr
    module_cli.report = module_cli("train").stdout
    return module_cli


def test_training_reports_the_policy_beside_the_baselines(trained):
    for method in ("policy", "model", "ck_rule", "nearest_shape", "tensile_trees", "xetla"):
        assert f"\n{method} " in trained.report
    [(policy, rule)] = trained.sql("SELECT efficiency, ck_rule_efficiency FROM heuristic_history")
    assert policy > max(rule, 0.93)


def test_importing_and_training_again_change_nothing(trained):
    before = trained.state()
    assert "Nothing new" in trained("import toy.csv").stdout
    trained("train")
    assert trained.state() == before


@pytest.mark.parametrize("using", ["policy", "model"])
def test_select_picks_well_for_a_new_size(trained, using):
    rows = trained.rows(f"select --shape 32x32x4000 --using {using} --top 3")
    assert [list(row) for row in rows] == [["m", "n", "k", *AXES]] * 3
    best = rows[0]
    assert toy_time_us(32, 32, 4000, best["tile_m"], best["tile_n"], best["split_k"]) < 4.2


@pytest.mark.parametrize("cap", [2, 8])
def test_top_goes_on_past_the_policys_few_candidates(trained, cap):
    line = f"select --shape 32x32x4000 --max-split-k {cap}"
    rows = trained.rows(f"{line} --top 10")
    assert rows[:1] == trained.rows(line)
    assert len({tuple(row.values()) for row in rows}) == 10
    assert max(row["split_k"] for row in rows) <= cap


def test_select_ignores_no_flag(trained):
    problem = "select --problem gemm:fp16:rcr:8x8x8"
    trained(f"{problem} --op gemm --dtype fp16 --layout rcr --out-dtype fp16 --no-bias")
    assert "--dtype says bf16" in trained(f"{problem} --dtype bf16", 1).stderr
    assert "--op says fft" in trained(f"{problem} --op fft", 1).stderr
    assert "--batch" in trained(f"{problem} --batch 8", 2).stderr
    assert "--top" in trained(f"{problem} --near 16x16x32 --top 2", 2).stderr


@pytest.mark.parametrize("caps", ["", "--max-split-k 2 --max-configs 3"])
def test_the_export_agrees_with_select_row_for_row(trained, caps):
    shapes = [*toy_shapes(50, seed=1), (5, 5, 5), (2**62, 7, 2**62)]
    (trained.folder / "new.csv").write_text("".join(f"{m},{n},{k}\n" for m, n, k in shapes))
    trained(f"export python -o out {caps}")
    pick = runpy.run_path(trained.folder / "out/tilewright_toy.py")["toy_fp16_rcr"]
    picked = trained(f"select --shapes new.csv --format json {caps}")
    assert json.loads(picked.stdout) == [
        dict(zip("mnk", s, strict=True)) | pick(*s) for s in shapes
    ]
    assert "outside the trained range" in picked.stderr
    assert ("caps cost" in picked.stderr) == bool(caps)


def test_explain_leaves_csv_parseable(trained):
    result = trained("select --shape 64x64x4096 --explain --format csv")
    assert len(list(csv.DictReader(io.StringIO(result.stdout)))) == 1
    assert all(word in result.stderr for word in ("runner-up", "CK's rule", "feature"))


def test_near_moves_a_tile_to_one_that_exists(trained):
    [row] = trained.rows("select --shape 512x512x512 --near 120x20x32")
    assert (row["tile_m"], row["tile_n"]) == (128, 16)
    [own] = trained.rows("select --near 256,128,32,64,32")
    assert list(own.values()) == [256, 256, 32, 64, 32]


def test_an_export_for_another_library_is_refused(trained):
    assert "imported from Tensile" in trained("export tensile -o out", 1).stderr


def test_the_history_is_listed(trained):
    [row] = trained.rows("policy list")
    assert (row["verdict"], row["is_current"]) == ("promoted", True)
    assert "no earlier policy" in trained("policy rollback", 1).stderr
    assert "not pinned" in trained("policy unpin", 1).stderr
    assert "No policy of" in trained("policy pin nope", 1).stderr


def test_select_names_what_is_trained(trained):
    assert "It has: gemm fp16_rcr" in trained("select --shape 8x8x8 --dtype bf16", 1).stderr
    assert "Choose from: toy" in trained("select --shape 8x8x8 --family other", 1).stderr


def test_the_doctor_counts_a_read_only_copy_of_the_record(trained, cli, monkeypatch):
    shutil.copytree(trained.home / "record", cli.home / "record")
    monkeypatch.setattr(os, "access", lambda path, *_, **__: path != cli.home)
    assert cli.rows("doctor")[-1]["status"] == "ok"


def test_a_replay_is_refused_where_real_rows_are(trained):
    assert "not replayed" in trained("run --replay toy.csv --target toy", 1).stderr


def test_a_replay_plays_the_tables_own_times_and_warms_up_a_sister_gpu(cli):
    table = toy_table(SHAPES, target="gfx1201")
    table.write_parquet(cli.folder / "toy.parquet")
    cli("run --replay toy.parquet --target gfx1201 --tier 500 --guided-rounds 2")
    rows = cli.sql("SELECT m, n, k, tile_m, tile_n, split_k, time_us, method FROM results")
    assert len(rows) == 500
    assert all(row[6:] == (pytest.approx(toy_time_us(*row[:6])), "replayed") for row in rows)
    assert cli.sql("SELECT count(*) FROM loads") == [(4,)]

    toy_table(SHAPES, target="rx9060", arch="gfx1200").write_parquet(cli.folder / "sister.parquet")
    warm = cli("run --replay sister.parquet --tier 200 --guided-rounds 0 --no-train")
    assert "timings on gfx1201" in warm.stderr
    [manifest] = cli.home.glob("runs/rx9060/*/chosen_instances.json")
    roles = [entry["role"] for entry in json.loads(manifest.read_text())["instances"]]
    assert roles.count("guided") > 10 * roles.count("explore")


def test_one_bad_file_does_not_stop_a_folder(cli):
    (folder := cli.folder / "logs").mkdir()
    (folder / "a.csv").write_text("m,n,k,time_us\n8,8,8,-2\n")
    (folder / "b.csv").write_text("m,n,k,time_us\n8,8,8,1\n9,9,9,0\n")
    assert "a.csv" in cli("import logs/a.csv --target h100", 1).stderr
    assert not cli.state()
    result = cli("import logs --target h100", 1)
    assert "Stored 1 timing and 0 failures; quarantined 1" in result.stdout
    assert "a.csv: 1 of 1 rows failed" in result.stderr


def test_users_text_stays_text_through_csv_and_back(cli):
    name = "=HYPERLINK('x'); DROP TABLE measurements"
    toy_table(SHAPES[:1], device=name).write_parquet(cli.folder / "toy.parquet")
    cli("import toy.parquet")
    exported = cli("sql 'FROM results' --format csv").stdout
    assert f",'{name}," in exported
    (cli.folder / "back.csv").write_text(exported)
    assert "Nothing new" in cli("import back.csv").stdout
    assert cli.sql("SELECT DISTINCT device FROM results") == [(name,)]


def test_two_kinds_of_device_in_one_target_get_a_warning(cli):
    for name in ("L40", "L40S"):
        table = toy_table(SHAPES[:2], device=name, host=name)
        table.write_parquet(cli.folder / f"{name}.parquet")
    cli("import L40.parquet L40S.parquet")
    assert "mixes the timings of L40 and L40S" in cli("train").stdout


def test_the_example_holds_a_whole_h100_day(cli):
    cli(f"import {EXAMPLES / 'h100-daily.jsonl.gz'}")
    assert cli.sql("SELECT sum(timings + failures), sum(quarantined) FROM loads") == [(8000, 0)]
    assert cli.sql("SELECT count(DISTINCT op), count(*) = count(rel_error) FROM results") == [
        (6, True)
    ]


def test_the_sampler_works_alone(cli):
    toy_table(SHAPES[:2]).select("m", *AXES).write_csv(cli.folder / "space.csv")
    cli("sample --space space.csv --budget 64 --date 2026-01-01 -o one")
    cli("sample --space space.csv --budget 64 --exclude one/chosen_instances.json -o two")
    manifests = (cli.folder / name / "chosen_instances.json" for name in ("one", "two"))
    chosen = [entry for path in manifests for entry in json.loads(path.read_text())["instances"]]
    assert len({entry["instance_hash"] for entry in chosen}) == 128
    assert not cli.home.exists()
