"""Defines the resource `place`, which every asset needs, and derives config from options."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_type_hints

import dagster as dg
from pydantic import create_model

from tilewright.warehouse.home import Home
from tilewright.workflows.project import Project

CheckedResults = Iterator[dg.MaterializeResult[None]]  # an asset with checks must be a generator


class ProjectResource(dg.ConfigurableResource[Project]):
    """The home folder, which holds all stored state."""

    home: str

    def open(self) -> Project:
        return Project.open(Home(Path(self.home)))


def config_fields(options: type[Any]) -> dict[str, dg.Field]:
    """Return Dagster config fields with the names, types and defaults of a dataclass's fields."""
    defaults = asdict(options())
    fields: dict[str, Any] = {n: (kind, defaults[n]) for n, kind in get_type_hints(options).items()}
    return create_model(options.__name__, __base__=dg.Config, **fields).to_fields_dict()
