"""What `workspace.yaml` and `tilewright ui` load."""

from tilewright.core.log import log_to_stderr
from tilewright.pipelines.assembly import build_definitions
from tilewright.workflows.project import Project

log_to_stderr()
defs = build_definitions(Project.open())
