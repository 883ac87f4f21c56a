"""Samples a table or a CK config and writes CK's manifest, with no warehouse and no device."""

import datetime as dt
import json
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from tilewright.core.errors import TilewrightError
from tilewright.core.files import atomic_write_text, format_header
from tilewright.core.log import log
from tilewright.core.targets import BUILT_IN_TARGETS, find_target
from tilewright.formats.ck_config import read_ck_config
from tilewright.formats.feasible_rows import read_feasible_rows
from tilewright.formats.text import open_bytes, read_lines
from tilewright.sampling import ck_manifest
from tilewright.sampling.manifest import MANIFEST_NAME
from tilewright.sampling.space_filling.table import is_seen, sample_table

SAMPLE_VERSION = 1
_MIN_POOL_ROWS = 250_000


def sample_space(
    *,
    space: Path,
    budget: int,
    date: dt.date,
    seed: int | None,
    exclude: Sequence[Path],
    target: str | None,
    op: str,
    dtype: str,
    layout: str,
    folder: Path,
) -> Path:
    """Sample `budget` rows of the file `space`, write a manifest in `folder`, return its path."""
    arch = target and _architecture(target)
    seed = ck_manifest.daily_seed(date, arch or "any", dtype, layout) if seed is None else seed
    if _is_ck_config(space):
        pool = max(_MIN_POOL_ROWS, 4 * budget)
        feasible = read_ck_config(space, arch, dtype, seed=seed, pool_rows=pool)
        rows, count = feasible.rows, feasible.count
        if not arch:
            log.info(
                "With no --target, only the rules that hold on every architecture are applied."
            )
    else:
        rows = read_feasible_rows(space).unique(maintain_order=True)
        count = len(rows)
    earlier = [row for path in exclude for row in _manifest_rows(path, rows.columns)]
    seen = pl.DataFrame(earlier, infer_schema_length=None) if earlier else None
    chosen = sample_table(rows, budget, seed, seen)

    log.info(f"Chose {len(chosen):,} of {count:,} feasible rows.")
    if seen is not None and (repeats := int(is_seen(chosen, seen).sum())):
        log.info(f"The space is used up, so {repeats:,} of them are in the excluded manifests too.")
    header = ck_manifest.CkHeader(
        op=op, dtype=dtype, layout=layout, arch=arch or "any", seed=seed, tier=str(budget)
    )
    document = format_header("sample", SAMPLE_VERSION) | ck_manifest.manifest(
        chosen.to_dicts(), header
    )
    atomic_write_text(folder / MANIFEST_NAME, json.dumps(document, indent=1, default=str) + "\n")
    return folder / MANIFEST_NAME


def _architecture(target: str) -> str:
    """Return a target's architecture. CK's rules need no more, so a bare `gfx90a` is accepted."""
    name = target.strip().lower()
    is_bare = name.startswith("gfx") and name.isalnum() and name not in BUILT_IN_TARGETS
    return name if is_bare else find_target(name).arch


def _is_ck_config(path: Path) -> bool:
    with open_bytes(path) as file:
        head = file.read(1 << 16).replace(b"\0", b"")  # so that UTF-16 matches too
    return b'"tile_config"' in head or b'"trait_config"' in head


def _manifest_rows(path: Path, axes: Sequence[str]) -> list[dict[str, object]]:
    path = path / MANIFEST_NAME if path.is_dir() else path
    try:
        return ck_manifest.manifest_rows(json.loads("".join(read_lines(path))), axes, path)
    except ValueError as error:
        raise TilewrightError(f"{path} is not a manifest: {error}.") from error
