"""Manages the snapshots: read-only database files, of which `results.duckdb` links to the newest.

DuckDB cannot write a file that another process has open. So two files take turns: while one is
published, the other, the spare, is updated in private as the draft of the next snapshot. If a
reader still has the spare open, it is left alone and the draft starts as a copy.
"""

import fcntl
import hashlib
import json
import shutil
import signal
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from tilewright.core.errors import TilewrightError
from tilewright.core.files import atomic_write, atomic_write_text, format_header, read_document
from tilewright.warehouse import record, schema
from tilewright.warehouse.home import Home

SNAPSHOT_INFO_VERSION = 1
_HEADER_BYTES = 3 * 4096  # DuckDB's file header, which every checkpoint rewrites
_MAX_SPARE_LAG = 0.02  # as a share of the rows. Beyond it, copying is quicker than catching up
_MAX_SPARES = 2  # so that a reader that stays open causes one copy, not one for each load
_REDIRECT_LIFETIME_S = 60


@dataclass(frozen=True)
class SnapshotInfo:
    """Describes a snapshot. It is stored beside the snapshot, which then need not be opened."""

    schema_version: int
    tables: str  # the tables' fingerprint
    views: str  # the views' fingerprint
    record_files: int
    rows: int
    seal: str  # the file's `checksum` when it was published


def read_info(snapshot: Path) -> SnapshotInfo | None:
    """Return the snapshot's description, if the file is intact and has this release's tables."""
    try:
        document = read_document(snapshot.with_suffix(".json"), "snapshot", SNAPSHOT_INFO_VERSION)
        holds = document["holds"]
        is_intact = holds["seal"] == checksum(snapshot) and not Path(f"{snapshot}.wal").exists()
        is_newer = holds["schema_version"] > schema.version()
        info = None if is_newer else SnapshotInfo(**holds)
    except (OSError, TilewrightError, KeyError, TypeError):
        return None
    if info is None:
        raise TilewrightError(
            f"The warehouse has schema version {holds['schema_version']}, and this release knows "
            f"up to {schema.version()}. Upgrade Tilewright."
        )
    return info if is_intact and info.tables == schema.tables_fingerprint() else None


def discard_all(home: Home) -> None:
    """Make every snapshot unusable, so that the next one is built from the record alone.

    The spares go too, since they may be copies of the damaged one.
    """
    for description in home.snapshots.glob("*.json"):
        description.unlink(missing_ok=True)


def published_info(home: Home) -> SnapshotInfo | None:
    """Return `read_info` of the published snapshot, if that also has this release's views."""
    info = read_info(home.database.resolve())
    return info if info and info.views == schema.views_fingerprint() else None


def is_up_to_date(home: Home) -> bool:
    """Return whether the published snapshot is usable and has every file of the record."""
    info = published_info(home)
    return info is not None and info.record_files == len(record.list_files(home))


def checksum(database: Path) -> str:
    """Return the header's hash and the size, which change if the file is truncated or written."""
    with database.open("rb") as file:
        return f"{hashlib.sha256(file.read(_HEADER_BYTES)).hexdigest()[:16]}-{file.seek(0, 2)}"


def start_draft(home: Home, draft: Path) -> SnapshotInfo | None:
    """Move a spare, or else copy a snapshot, to `draft`. Return None if none is usable."""
    usable = _usable_snapshots(home)
    for path in _spares(usable, home.database.resolve()):
        if _reclaim(home, path, draft):
            draft.chmod(0o644)
            return usable[path]
    for path, info in usable.items():
        shutil.copyfile(path, draft)
        if checksum(draft) == checksum(path) == info.seal:
            return info
        draft.unlink()
    return None


def publish_draft(home: Home, draft: Path, info: SnapshotInfo, *, keep_spares: bool) -> None:
    """Make a finished draft the published snapshot, and leave a spare for the next load."""
    snapshot = _add_snapshot(home, draft, info)
    # Move a link. Renaming over the file would pair it with a reader's leftover write-ahead log.
    _replace_with_link(home, home.database, snapshot.relative_to(home.root))
    spares = _spares(_usable_snapshots(home), snapshot.resolve()) if keep_spares else []
    _remove_all_except(home, {path.stem for path in (snapshot, *spares[:_MAX_SPARES])})
    if not spares:  # copy now, so that the next load does not pay for the size of this one
        with suppress(OSError):  # a full disk can do without a spare
            shutil.copyfile(snapshot, draft)
            _add_snapshot(home, draft, info)


def _usable_snapshots(home: Home) -> dict[Path, SnapshotInfo]:
    """Return the intact snapshots that have this release's tables, newest first."""
    paths = sorted(home.snapshots.resolve().glob("*.duckdb"), reverse=True)
    return {path: info for path in paths if not path.is_symlink() and (info := read_info(path))}


def _spares(usable: dict[Path, SnapshotInfo], published: Path) -> list[Path]:
    """Return the unpublished snapshots that lag little enough to be worth updating."""
    if not usable:
        return []
    rows = (usable.get(published) or next(iter(usable.values()))).rows
    return [
        path
        for path, info in usable.items()
        if path != published and abs(rows - info.rows) <= _MAX_SPARE_LAG * rows
    ]


def _add_snapshot(home: Home, draft: Path, info: SnapshotInfo) -> Path:
    """Move the draft into `snapshots/`, beside its description, and return its new path."""
    snapshot = home.snapshots / f"s{record.timestamp_id(record.utc_now())}.duckdb"
    document = format_header("snapshot", SNAPSHOT_INFO_VERSION) | {"holds": asdict(info)}
    atomic_write_text(snapshot.with_suffix(".json"), json.dumps(document))
    draft.chmod(0o444)  # so that readers open it read-only, and cannot lock each other out
    with atomic_write(snapshot) as scratch:
        shutil.move(draft, scratch)
    return snapshot


def _reclaim(home: Home, spare: Path, draft: Path) -> bool:
    """Move a spare to `draft`, where no reader can find it. Return False if one has it open."""
    try:
        if spare.stat().st_nlink > 1:  # a backup made of hard links shares the file
            return False
        draft.hardlink_to(spare)
    except OSError:
        return False
    _redirect_to_newest(home, spare)
    if _is_unopened(draft):
        return True
    draft.replace(spare)
    return False


def _is_unopened(path: Path) -> bool:
    """Return whether nobody else has the file open. Only Linux can tell, by granting a lease."""
    try:
        with path.open("rb") as file:
            # The default signal for a broken lease would kill this process.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except (AttributeError, OSError):
        return False
    return True


def _redirect_to_newest(home: Home, snapshot: Path) -> None:
    """Replace a snapshot with a link to the newest, for readers that just resolved its name."""
    _replace_with_link(home, snapshot, Path("..") / home.database.name)


def _replace_with_link(home: Home, path: Path, destination: Path) -> None:
    scratch = home.snapshots / "link"
    scratch.unlink(missing_ok=True)
    scratch.symlink_to(destination)
    scratch.replace(path)


def _remove_all_except(home: Home, kept_stems: set[str]) -> None:
    """Remove other snapshots and expired redirects. A reader that has one open is unaffected."""
    for path in sorted(home.snapshots.iterdir()):
        if path.stem in kept_stems:
            continue
        if path.suffix == ".duckdb" and not path.is_symlink():
            _redirect_to_newest(home, path)
        elif path.suffix != ".duckdb" or time.time() - path.lstat().st_mtime > _REDIRECT_LIFETIME_S:
            path.unlink()
