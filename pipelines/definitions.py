"""What `workspace.yaml` and `tilewright ui` load."""

from flows.workspace import Workspace
from pipelines.assembly import build_definitions

defs = build_definitions(Workspace.open())
