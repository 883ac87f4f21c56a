"""`Workspace`, the Python API of a home. The commands of the same names call it.

Each method imports what it needs, so that a query or a pick does not wait for Dagster.
"""

import datetime as dt
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate

from tilewright.core.dtypes import dtype_name, parse_dtype
from tilewright.core.errors import Arguments, Result, TilewrightError, retry_if_damaged
from tilewright.core.files import explain_os_errors
from tilewright.core.installation import require_pipeline
from tilewright.core.instances import Config
from tilewright.core.log import log
from tilewright.core.ops.gemm import parse_layout
from tilewright.policy.loading import Policy, find_policy, flags_as_arguments
from tilewright.policy.lookup import only_policy_set
from tilewright.policy.policy import PolicyCaps
from tilewright.warehouse.home import Home
from tilewright.workflows.imports.summary import ImportSummary as ImportSummary

if TYPE_CHECKING:
    import polars as pl

    from tilewright.workflows.project import Project

PathArgument = str | os.PathLike[str]
_Method = Callable[Concatenate["Workspace", Arguments], Result]


class ImportRefusedError(TilewrightError):
    """Some files of an import were refused. The others were stored, as `summary` tells."""

    def __init__(self, summary: ImportSummary) -> None:
        super().__init__(summary)
        self.summary = summary

    def __str__(self) -> str:
        return "\n".join(self.summary.refusals)


def _explained(method: _Method[Arguments, Result]) -> _Method[Arguments, Result]:
    """Give a method the commands' handling of a damaged database and of a disk's errors."""

    @wraps(method)
    def call(self: "Workspace", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with explain_os_errors(self.path):
            return retry_if_damaged(method)(self, *args, **kwargs)

    return call


class Workspace:
    """A home: the folder that holds the results, models and policies.

    `path` is by default $TILEWRIGHT_HOME, or else `.tilewright` in the current folder. Nothing is
    created until something is stored. `target` may be left out while only one has results.
    """

    def __init__(self, path: PathArgument | None = None) -> None:
        require_pipeline("tilewright.Workspace")
        self._home = (
            Home.from_environment() if path is None else Home(Path(path).expanduser().absolute())
        )

    def __repr__(self) -> str:
        return f"Workspace({str(self.path)!r})"

    @property
    def path(self) -> Path:
        return self._home.root

    @_explained
    def sql(self, query: str, *parameters: object) -> "pl.DataFrame":
        """Run one read-only query on the views. Each `?` in it takes the next parameter."""
        from tilewright.warehouse.reading import connect_readonly, run_query_as_frame

        with connect_readonly(self._open().home) as connection:
            return run_query_as_frame(connection, query, *parameters)

    @_explained
    def import_results(
        self,
        *paths: PathArgument | Iterable[PathArgument],
        target: str | None = None,
        date: dt.date | str | None = None,
        version: str | None = None,
        family: str | None = None,
        op: str | None = None,
        dims: str | Sequence[str] = (),
        tags: str | Sequence[str] = (),
        dtype: str | None = None,
        layout: str | None = None,
        columns: Mapping[str, str] | None = None,
        ignore: str | Sequence[str] = (),
        row_major: bool = False,
        branch: str | None = None,
        dry_run: bool = False,
    ) -> ImportSummary:
        """Validate and store files, folders or archives of results, as `tilewright import` does.

        `columns` is that command's `--map`, as in `{"time_ms": "latency"}`. `dims` and `tags` name
        a table's columns of sizes and tags, as in `["rows", "cols"]`. Rows that are stored already
        add nothing. If a file is refused, the others are stored before the error is raised.
        """
        from tilewright.warehouse.expectations import start_validator

        groups = ([path] if isinstance(path, str | os.PathLike) else path for path in paths)
        if not (names := [str(Path(path).expanduser()) for group in groups for path in group]):
            raise TilewrightError("Give at least one file, folder or archive to import.")
        start_validator()
        from tilewright.workflows.imports.read_files import (
            ImportOptions,
            preview_import,
            split_names,
        )

        options = ImportOptions(
            paths=names,
            target=target,
            date=f"{date:%Y-%m-%d}" if isinstance(date, dt.date) else date,
            version=version,
            family=family,
            op=op,
            dims=split_names(dims),
            tags=split_names(tags),
            dtype=(dtype_name if dims else parse_dtype)(str(dtype)) if dtype else None,
            layout=parse_layout(layout) if layout else None,
            ignore=[ignore] if isinstance(ignore, str) else list(ignore),
            map=[f"{ours}={theirs}" for ours, theirs in (columns or {}).items()],
            row_major=row_major,
            branch=branch,
        )
        project = self._open()
        options.check(project)
        if dry_run:
            summary = preview_import(project, options)
        else:
            from tilewright.pipelines.importing import run_import

            summary = run_import(project, options)
        if summary.refusals:
            raise ImportRefusedError(summary)
        return summary

    @_explained
    def train(
        self,
        target: str | None = None,
        *,
        default: Mapping[str, Any] | None = None,
        family: str | None = None,
    ) -> list[Policy]:
        """Train on what is stored, promote and export the better policies, and return those in use.

        `default` is the config that you launch today, which is remembered and scored beside the
        policy. `family` says whose config that is; every family is trained in any case.
        """
        if family and not default:
            raise TilewrightError("family says whose default it is. Every family is trained.")
        project = self._open()

        from tilewright.workflows.policies.history import retire_emptied_targets

        retire_emptied_targets(project)
        found = project.target_with_results(target)

        from tilewright.pipelines.jobs import training_job
        from tilewright.pipelines.launch import launch
        from tilewright.workflows.policies.history import current_policy_sets
        from tilewright.workflows.policies.training import find_default

        defaults = find_default(project, found, Config.of(default), family) if default else {}
        config = {"policy": {"config": {"defaults": {name: c.key for name, c in defaults.items()}}}}
        launch(project, training_job.name, {"ops": config}, found.name, [found.name])
        if not (policy_sets := current_policy_sets(project, found.name)):
            raise TilewrightError(
                f"{found.name} has results, but none to learn from: that takes valid timings of a "
                "family with a config, and a kernel that never gave a wrong result."
            )
        return [Policy(each, variant) for each in policy_sets for variant in each.policies]

    @_explained
    def policy(
        self,
        /,
        target: str | None = None,
        *,
        max_split_k: int | None = None,
        max_configs: int | None = None,
        **filters: object,
    ) -> Policy:
        """Return the policy in use, or the best one within the caps. See `load_policy`."""
        from tilewright.workflows.policies.history import trained_policy_sets
        from tilewright.workflows.policies.selection import apply_caps

        project, caps = self._open(), PolicyCaps(max_split_k, max_configs)
        with flags_as_arguments():
            policy_set, variant = find_policy(trained_policy_sets(project, target), filters)
        return Policy(only_policy_set(apply_caps(project, [policy_set], caps), variant), variant)

    @_explained
    def export(
        self,
        kind: str,
        folder: PathArgument = ".",
        *,
        target: str | None = None,
        family: str | None = None,
        max_split_k: int | None = None,
        max_configs: int | None = None,
        shapes: PathArgument | Sequence[PathArgument] = (),
        merge: PathArgument | Sequence[PathArgument] = (),
        device_name: str | None = None,
    ) -> list[Path]:
        """Write a target's policies as `tilewright export KIND` does, and return the files.

        `shapes` are files of sizes that an `aiter` or `triton` export must cover. `merge` are
        AITER's tuned tables, or folders of them, whose rows an `aiter` export keeps. `device_name`
        is the device in a server's file names. The steps that install the export are logged.
        """
        from tilewright.workflows.policies.export import export_on_request

        def paths(given: PathArgument | Sequence[PathArgument]) -> list[Path]:
            several = [given] if isinstance(given, str | os.PathLike) else given
            return [Path(path).expanduser() for path in several]

        caps, folder = PolicyCaps(max_split_k, max_configs), Path(folder).expanduser()
        written = export_on_request(
            self._open(),
            kind,
            folder,
            target,
            family,
            caps,
            paths(shapes),
            paths(merge),
            device_name,
        )
        for summary in written.summaries:
            log.info(summary)
        log.info("\n  ".join(["To install it:", *written.install_steps]))
        return written.paths

    def _open(self) -> "Project":
        """Return the home with its settings, which are read afresh for each call."""
        from tilewright.workflows.project import Project

        return Project.open(self._home)
