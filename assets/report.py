"""The HTML report of every target."""

import dagster as dg

from tilewright.assets.learning import policy
from tilewright.assets.resources import Place


# Not partitioned, since one page holds every target. Training any of them writes it again.
@dg.asset(group_name="reports", deps=[policy], kinds={"plotly"})
def report(place: Place) -> dg.MaterializeResult[None]:
    """One page that works offline: changes, regressions, efficiency, maps, coverage, failures."""
    from tilewright.workflows.regressions.report import refresh_report

    path = refresh_report(place.open())
    return dg.MaterializeResult(
        metadata={"path": dg.MetadataValue.path(path), "bytes": path.stat().st_size}
    )
