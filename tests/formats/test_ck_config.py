import itertools
import json
from pathlib import Path

import pytest

from tilewright.core.errors import TilewrightError
from tilewright.formats.ck_config import CK_AXES, read_ck_config

SAMPLE = Path(__file__).resolve().parents[3] / "shared/samples/ck-tile-engine-config"
VALUES = {
    "tile_m": [64, 96, 256], "tile_n": [64, 256], "tile_k": [32, 128],
    "warp_m": [1, 2, 4], "warp_n": [1, 2], "warp_k": [1],
    "warp_tile_m": [16, 32], "warp_tile_n": [16, 32], "warp_tile_k": [16, 64],
    "pipeline": ["compv4", "mem"], "epilogue": ["cshuffle"],
    "scheduler": ["interwave", "intrawave"],
    "pad_m": [False], "pad_n": [False], "pad_k": [False], "persistent": [False, True],
}  # fmt: skip


@pytest.fixture
def config(tmp_path):
    def write(encoding="utf-8", **changes):
        document = {"tile_config": {}, "trait_config": {}, "k_block_per_cu": 1}
        for axis, entry in (VALUES | changes).items():
            section = "tile_config" if axis.startswith(("tile", "warp")) else "trait_config"
            document[section][axis] = {"values": entry} if isinstance(entry, list) else entry
        path = tmp_path / "config.json"
        path.write_text(json.dumps(document), encoding)
        return path

    return write


def shape(row, part):
    return "x".join(str(row[f"{part}_{x}"]) for x in "mnk")


def valid_anywhere(row):
    divides = all(row[f"tile_{x}"] % (row[f"warp_{x}"] * row[f"warp_tile_{x}"]) == 0 for x in "mnk")
    return divides and (row["scheduler"], row["pipeline"]) != ("interwave", "compv4")


def fits(row, elements):
    buffers = 2 if row["pipeline"] == "compv4" else 1
    return (row["tile_m"] + row["tile_n"]) * row["tile_k"] * buffers <= elements


def every_row():
    return [
        dict(zip(CK_AXES, values, strict=True)) for values in itertools.product(*VALUES.values())
    ]


def test_with_no_architecture_only_the_common_rules_apply(config):
    found = read_ck_config(config())
    assert found.rows.to_dicts() == [row for row in every_row() if valid_anywhere(row)]
    assert found.count == len(found.rows)


@pytest.mark.parametrize(
    ("arch", "dtype", "elements", "warps", "warp_tiles"),
    [
        ("gfx942", "bf16", 32_768, "2x2x1 4x1x1", "16x16x16 32x32x16"),
        ("gfx90a", "fp8", 65_536, "2x2x1 4x1x1", "32x32x16"),
        ("gfx942", "fp8", 65_536, "2x2x1 4x1x1", "32x32x16 16x16x64"),
        ("gfx950", "bf8", 163_840, "2x2x1 4x1x1", "32x32x16 16x16x64 32x32x64"),
        ("gfx1201", "half", 32_768, "4x2x1", "16x16x16"),
    ],
)
def test_an_architecture_adds_its_own_rules(config, arch, dtype, elements, warps, warp_tiles):
    expected = [
        row
        for row in every_row()
        if valid_anywhere(row) and fits(row, elements)
        if shape(row, "warp") in warps.split() and shape(row, "warp_tile") in warp_tiles.split()
    ]
    assert read_ck_config(config(), arch, dtype).rows.to_dicts() == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_ranges_include_their_max_in_any_encoding(config, encoding):
    path = config(encoding, tile_m={"min": 64, "max": 192, "step": 64})
    assert set(read_ck_config(path).rows["tile_m"]) == {64, 128, 192}


@pytest.mark.parametrize("arch", [None, "gfx942"])
def test_a_pool_is_feasible_seeded_and_has_every_level(config, arch):
    path = config(tile_m={"min": 16, "max": 1024, "step": 16})
    whole = read_ck_config(path, arch)
    pool, again, other = (
        read_ck_config(path, arch, seed=seed, max_rows=9, pool_rows=9) for seed in (1, 1, 2)
    )
    assert pool.count == whole.count > len(pool.rows) == pool.rows.n_unique() >= 9
    assert set(pool.rows.rows()) < set(whole.rows.rows())
    assert all(set(pool.rows[axis]) == set(whole.rows[axis]) for axis in CK_AXES)
    assert pool.rows.equals(again.rows) and not pool.rows.equals(other.rows)


def test_a_huge_config_is_counted_without_being_listed(config):
    sizes = {"min": 1, "max": 4096, "step": 1}
    found = read_ck_config(config(tile_m=sizes, tile_n=sizes, tile_k=sizes), pool_rows=500)
    assert found.count == (384 + 192 + 96) * (384 + 192) * (256 + 64) * 3 * 2
    assert len(found.rows) < 1500
    assert all(valid_anywhere(row) for row in found.rows.to_dicts())


@pytest.mark.parametrize(
    ("changes", "arch", "message"),
    [
        ({"tile_m": {"min": 64, "max": 128, "step": 0}}, None, "tile_m.step is 0"),
        ({"tile_m": {"min": 64, "max": 128, "step": -8}}, None, "tile_m.step is -8"),
        ({"tile_m": {"min": 128, "max": 64, "step": 8}}, None, "min 128 over max 64"),
        ({"tile_m": {"min": 64}}, None, "tile_m is .* Write it as"),
        ({"tile_m": []}, None, "tile_m has no values"),
        ({"tile_m": ["64"]}, None, 'tile_m is "64". Make it a whole number'),
        ({"warp_m": [True]}, None, "warp_m is true"),
        ({"pad_m": ["false"]}, None, "true or false"),
        ({"pad_m": None}, None, "pad_m is missing"),
        ({"tile_mm": [64]}, None, "Did you mean tile_m"),
        ({"tile_k": {"min": 1, "max": 9999}, "warp_k": {"min": 1, "max": 9999}}, None, "Raise a"),
        ({"pipeline": ["compv3"], "scheduler": ["interwave"]}, None, "because the interwave"),
        ({"tile_n": [50]}, None, "because no tile_n is a multiple"),
        ({"tile_n": [50]}, "gfx942", "because no tile is a multiple"),
        ({"warp_m": [8]}, "gfx942", "no listed warp_m .* 2x2x1"),
        ({"warp_tile_k": [4]}, "gfx942", "no listed warp_tile_m .* 32x32x8"),
        ({"tile_k": [1024]}, "gfx942", "64 KiB of LDS"),
    ],
)
def test_a_bad_config_is_explained(config, changes, arch, message):
    with pytest.raises(TilewrightError, match=f"config.json: .*{message}"):
        read_ck_config(config(**changes), arch)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{\n"tile_config": {,}\n}', "line 2, column 17"),
        (b"[]", "no tile_config section"),
        (b'{"\xe9": 1}', "not UTF-8"),
        (None, "No such file"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, content, message):
    path = tmp_path / "config.json"
    if content:
        path.write_bytes(content)
    with pytest.raises(TilewrightError, match=message):
        read_ck_config(path)


@pytest.mark.parametrize(("arch", "dtype"), [("sm_90", "fp16"), ("gfx1201", "fp8")])
def test_rules_are_never_guessed(config, arch, dtype):
    with pytest.raises(TilewrightError, match=f"not known for .*{arch}. Choose from"):
        read_ck_config(config(), arch, dtype)


@pytest.mark.skipif(not SAMPLE.exists(), reason="CK's default config is not here")
def test_cks_default_config():
    rows = read_ck_config(SAMPLE / "default_config.json", "gfx942").rows.to_dicts()
    assert rows and all(valid_anywhere(row) and fits(row, 32_768) for row in rows)
