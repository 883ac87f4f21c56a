"""Lists the files of a folder, and tells those that were never meant to hold results."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from tilewright.formats.archives import is_hidden
from tilewright.formats.custom_tables.kernels import read_solution_list
from tilewright.formats.sources import Source

_OTHER_KINDS = re.compile(
    r"(?i)^(readme|licen[cs]e|makefile|specs)(\.txt)?$|_solution_map\.dat$"
    r"|\.(md|rst|html?|pdf|png|jpe?g|svg|py|ipynb|sh|ya?ml|toml|[ch](pp)?|s|o|so|co|hsaco|cubin)$"
    r"|\.[ms]dat$"  # rocfft-perf's summaries of its .dat files
)


def files_under(path: Path, but: Path) -> Iterator[Path]:
    """`path`, or the files below it that are not hidden and not in the folder `but`.

    A folder that cannot be listed is given as if it were a file, so that reading it says why.
    """
    if not path.is_dir():
        yield path
        return
    seen, unlisted = {but.resolve()} - {path.resolve()}, list[OSError]()
    for folder, folders, names in os.walk(path, onerror=unlisted.append, followlinks=True):
        if (real := Path(folder).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not is_hidden([name]))
        yield from (Path(folder, name) for name in sorted(names) if not is_hidden([name]))
    yield from (Path(error.filename) for error in unlisted)


def is_beside_results(source: Source) -> bool:
    """Whether a file that no reader took is a script, a picture, a list of names or the like."""
    if _OTHER_KINDS.search(source.name):
        return True
    return "solutions" in source.name and read_solution_list(source) is not None
