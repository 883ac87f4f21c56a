"""Read-only database files, of which the home's link names the newest.

DuckDB lets no one write a file that another process has open. So two files take turns: while one is
published, the other is brought up to date in private, provided that no one still reads it. If
someone does, they keep it, and a copy takes its place.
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
_HEADER_BYTES = 3 * 4096  # DuckDB's, which every checkpoint rewrites
_MOST_LAG = 0.02  # of the rows. A file that is further behind is quicker copied than caught up
_KEPT_SPARES = 2  # so that one reader who never lets go causes one copy, not one for each load
_FORWARDED_S = 60


@dataclass(frozen=True)
class SnapshotInfo:
    """What a snapshot holds. It lies beside the snapshot, which then need not be opened."""

    schema_version: int
    tables: str
    views: str
    record_files: int
    rows: int
    seal: str  # tells a file that was cut short, or that root has written to


def read_info(snapshot: Path) -> SnapshotInfo | None:
    """None unless the snapshot is as it was published, and has this release's tables."""
    try:
        found = read_document(snapshot.with_suffix(".json"), "snapshot", SNAPSHOT_INFO_VERSION)[
            "holds"
        ]
        is_intact = found["seal"] == checksum(snapshot) and not Path(f"{snapshot}.wal").exists()
    except (OSError, TilewrightError):
        return None
    if found["schema_version"] > schema.version():
        raise TilewrightError(
            f"The warehouse has schema version {found['schema_version']}, and this release knows "
            f"up to {schema.version()}. Upgrade Tilewright."
        )
    return (
        SnapshotInfo(**found)
        if is_intact and found["tables"] == schema.tables_fingerprint()
        else None
    )


def checksum(database: Path) -> str:
    with database.open("rb") as file:
        return f"{hashlib.sha256(file.read(_HEADER_BYTES)).hexdigest()[:16]}-{file.seek(0, 2)}"


def start_draft(home: Home, draft: Path) -> SnapshotInfo | None:
    """Put at `draft` the database that is quickest to bring up to date, if there is any."""
    sound = _sound(home)
    for path in _spares(sound, home.database.resolve()):
        if _reclaim(home, path, draft):
            draft.chmod(0o644)
            return sound[path]
    for path, found in sound.items():
        shutil.copyfile(path, draft)
        if checksum(draft) == checksum(path) == found.seal:
            return found
        draft.unlink()
    return None


def publish_draft(home: Home, draft: Path, holds: SnapshotInfo, *, keep_spares: bool) -> None:
    snapshot = _shelve(home, draft, holds)
    # Move a link. Renaming over the file would pair it with a reader's leftover write-ahead log.
    _link(home, home.database, snapshot.relative_to(home.root))
    spares = _spares(_sound(home), snapshot.resolve())[:_KEPT_SPARES] if keep_spares else []
    _clear(home, {path.stem for path in (snapshot, *spares)})
    if not spares:  # the next load is not to pay for the size of this one
        with suppress(OSError):  # on a full disk it can do without
            shutil.copyfile(snapshot, draft)
            _shelve(home, draft, holds)


def _sound(home: Home) -> dict[Path, SnapshotInfo]:
    """Newest first."""
    paths = sorted(home.snapshots.resolve().glob("*.duckdb"), reverse=True)
    return {path: found for path in paths if not path.is_symlink() and (found := read_info(path))}


def _spares(sound: dict[Path, SnapshotInfo], published: Path) -> list[Path]:
    if not sound:
        return []
    rows = (sound.get(published) or next(iter(sound.values()))).rows
    return [
        path
        for path, found in sound.items()
        if path != published and abs(rows - found.rows) <= _MOST_LAG * rows
    ]


def _shelve(home: Home, draft: Path, holds: SnapshotInfo) -> Path:
    snapshot = home.snapshots / f"s{record.timestamp_id(record.utc_now())}.duckdb"
    document = format_header("snapshot", SNAPSHOT_INFO_VERSION) | {"holds": asdict(holds)}
    atomic_write_text(snapshot.with_suffix(".json"), json.dumps(document))
    draft.chmod(0o444)  # so that readers open it read-only, and cannot lock each other out
    with atomic_write(snapshot) as scratch:
        shutil.move(draft, scratch)
    return snapshot


def _reclaim(home: Home, spare: Path, draft: Path) -> bool:
    """Take a spare out of everyone's reach, unless someone has it open."""
    try:
        if spare.stat().st_nlink > 1:  # a backup made of hard links shares it
            return False
        draft.hardlink_to(spare)
    except OSError:
        return False
    _forward(home, spare)
    if _is_unopened(draft):
        return True
    draft.replace(spare)
    return False


def _is_unopened(path: Path) -> bool:
    """Linux grants a write lease only on a file that nobody else has open. Elsewhere, who knows."""
    try:
        with path.open("rb") as file:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # a broken lease's own signal kills
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except (AttributeError, OSError):
        return False
    return True


def _forward(home: Home, snapshot: Path) -> None:
    """A reader may have followed the link just before it moved: send them on to the newest."""
    _link(home, snapshot, Path("..") / home.database.name)


def _link(home: Home, path: Path, destination: Path) -> None:
    scratch = home.snapshots / "link"
    scratch.unlink(missing_ok=True)
    scratch.symlink_to(destination)
    scratch.replace(path)


def _clear(home: Home, kept: set[str]) -> None:
    """Whoever has a removed file open goes on reading it."""
    for path in sorted(home.snapshots.iterdir()):
        if path.stem in kept:
            continue
        if path.suffix == ".duckdb" and not path.is_symlink():
            _forward(home, path)
        elif path.suffix != ".duckdb" or time.time() - path.lstat().st_mtime > _FORWARDED_S:
            path.unlink()
