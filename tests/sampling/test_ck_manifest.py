import datetime
import hashlib
import json

import polars as pl
import pytest

from tilewright.core.errors import TilewrightError
from tilewright.sampling.ck_manifest import (
    CkHeader,
    daily_seed,
    instance_hash,
    manifest,
    manifest_rows,
)
from tilewright.sampling.space_filling.table import sample_table

HEADER = CkHeader(op="gemm", dtype="fp16", layout="rcr", arch="gfx942", seed=7, tier="daily")
SHARED_KEYS = {"op", "dtype", "layout", "arch", "seed", "tier", "sampler_method", "git_sha"}


def test_the_seed_is_cks():
    assert daily_seed(datetime.date(2026, 1, 1), "gfx942", "fp16", "rcr") == 1511035675


def test_the_hash_is_of_the_axes_with_sorted_keys():
    expected = hashlib.sha256(b'{"pad_m": false, "tile_m": 64}').hexdigest()[:16]
    assert instance_hash({"tile_m": 64, "pad_m": False}) == expected


def test_a_manifest_has_cks_keys():
    document = manifest([{"tile_m": 64}, {"tile_m": 128}], HEADER)
    assert document.keys() == SHARED_KEYS | {"version", "instance_count", "instances"}
    assert (document["version"], document["instance_count"]) == ("1.0", 2)
    entry = document["instances"][0]
    assert entry.keys() == SHARED_KEYS | {"instance_hash", "tile_m"}
    assert entry["instance_hash"] == instance_hash({"tile_m": 64})


def test_axes_named_like_cks_keys_survive_and_are_excluded():
    rows = pl.DataFrame({"dtype": ["fp8", "fp8", "bf16", "bf16"], "seed": [1, 2, 1, 2]})
    first = sample_table(rows, 2, 0)
    document = json.loads(json.dumps(manifest(first.to_dicts(), HEADER)))
    assert (document["dtype"], document["seed"]) == ("fp16", 7)
    seen = manifest_rows(document, rows.columns, "first.json")
    assert seen == first.to_dicts()
    assert not set(sample_table(rows, 2, 0, pl.DataFrame(seen)).rows()) & set(first.rows())


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ([], "old.json is not a manifest"),
        ({"instances": [3]}, "old.json is not a manifest"),
        ({"instances": [{"tile_m": 1}, {"tile_n": 1}]}, "old.json: instance 2 has no tile_m"),
    ],
)
def test_other_documents_are_refused(document, message):
    with pytest.raises(TilewrightError, match=message):
        manifest_rows(document, ["tile_m"], "old.json")
