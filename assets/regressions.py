"""Defines the regression check that follows a run or an import. It warns and blocks nothing."""

import dagster as dg

from tilewright.assets.partitions import split_day_key
from tilewright.assets.resources import ProjectResource
from tilewright.core.errors import TilewrightError
from tilewright.core.log import log
from tilewright.workflows.regressions.findings import describe_finding, open_findings
from tilewright.workflows.regressions.webhook import notify_webhook

_NAME = "no_open_regression"
_MAX_LISTED = 50


def _check(place: ProjectResource, target: str | None) -> dg.AssetCheckResult:
    project = place.open()
    findings = open_findings(project.home, target)
    try:
        webhook = f"{notify_webhook(project):,} sent"
    except TilewrightError as error:
        log.info(webhook := str(error))
    listed = [describe_finding(finding) for finding in findings.head(_MAX_LISTED).to_dicts()]
    return dg.AssetCheckResult(
        passed=findings.is_empty(),
        severity=dg.AssetCheckSeverity.WARN,
        metadata={"open": len(findings), "findings": listed, "webhook": webhook},
    )


@dg.asset_check(asset="warehouse", name=_NAME)
def regressions_after_day(
    context: dg.AssetCheckExecutionContext, place: ProjectResource
) -> dg.AssetCheckResult:
    """The target has no open regression. New findings go to the webhook, if one is set."""
    key = context.run.tags.get("dagster/partition")
    return _check(place, split_day_key(key)[1] if key else None)


@dg.asset_check(asset="imported_results", name=_NAME)
def regressions_after_import(place: ProjectResource) -> dg.AssetCheckResult:
    """No target has an open regression. New findings go to the webhook, if one is set."""
    return _check(place, None)
