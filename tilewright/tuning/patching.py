"""`tilewright.patch`, which has Tilewright pick for other people's autotuned kernels."""

import inspect
import os
from pathlib import Path
from typing import Any

from triton.runtime.autotuner import Autotuner

from tilewright.policy.policy_file import written_files
from tilewright.tuning.autotuner import OVERRIDES
from tilewright.tuning.policy_lookup import patch_files


def patch(policy: str | os.PathLike[str] | None = None) -> None:
    """Make every `triton.autotune` kernel of this process behave as `tilewright.autotune` does.

    That includes kernels that exist already, and subclasses of `Autotuner`. `policy` is the file
    that `tilewright tune` wrote. By default it is `tilewright-policy.json`, in the current folder
    or beside the script.
    """
    if policy is not None:
        patch_files.append(path := Path(policy).expanduser().absolute())
        written_files.append(path)  # so that kernels which have been launched look again
    if Autotuner.run is OVERRIDES["run"]:
        return
    for name, value in OVERRIDES.items():
        setattr(Autotuner, name, value)
    Autotuner.__init_subclass__ = classmethod(_adopt_new)
    pending = Autotuner.__subclasses__()
    while pending:
        _adopt(subclass := pending.pop())
        pending += subclass.__subclasses__()


def _adopt_new(subclass: type[Any], /, **options: object) -> None:
    super(Autotuner, subclass).__init_subclass__(**options)
    _adopt(subclass)


def _adopt(subclass: type[Any]) -> None:
    """Replace a subclass's `run` if it is a tuning loop of its own, as FlagGems' is.

    One that does something more and then calls Triton's, as fla's does, is kept.
    """
    run = vars(subclass).get("run")
    names = set(inspect.unwrap(run).__code__.co_names) if inspect.isfunction(run) else set()
    if names & {"prune_configs", "_bench", "do_bench"} and not names & {"super", "Autotuner"}:
        subclass.run, subclass.tilewright_ignores_cache = OVERRIDES["run"], True
