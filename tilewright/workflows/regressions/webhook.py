"""Posts each open finding to the user's webhook, once. The URL is a secret, and is never shown."""

import json
import os
import urllib.error
import urllib.request
from http.client import HTTPException
from typing import Any

from tilewright.core.errors import TilewrightError
from tilewright.core.files import atomic_write_text, file_lock, format_header, read_document
from tilewright.warehouse.home import Home
from tilewright.workflows.daily.journals import is_being_timed
from tilewright.workflows.project import Project
from tilewright.workflows.regressions.findings import describe_finding, open_findings

WEBHOOK_VARIABLE = "TILEWRIGHT_WEBHOOK_URL"

_FORMAT_VERSION = 1  # of the message, and of the list of what was sent
_TIMEOUT_S = 10
_MAX_FINDINGS_PER_MESSAGE, _MAX_FINDINGS_IN_TEXT = 500, 10
_HINT = f"Check {WEBHOOK_VARIABLE}, or webhook under [regressions] in the settings"


def webhook_url(project: Project) -> str:
    """Return the URL from the environment or the settings, or an empty string."""
    url = os.environ.get(WEBHOOK_VARIABLE) or project.settings.regressions.webhook or ""
    return url.strip()


def notify_webhook(project: Project) -> int:
    """Send the open findings that were not sent before, and return how many there were.

    If sending fails, the next call sends the rest.
    """
    if not (url := webhook_url(project)):
        return 0
    home = project.home
    path = home.root / "notified.json"
    with file_lock(home.lock("webhook")):
        notified = read_document(path, "notified", _FORMAT_VERSION) if path.exists() else {}
        sent = notified.get("ids", [])
        # An id is a series and a date. Rows imported later can move the date back, and that
        # is not a new finding.
        latest = {name.partition("-")[0]: name for name in sorted(sent)}
        unsent = [
            finding
            for finding in _settled_findings(home)
            if finding["id"] > latest.get(finding["id"].partition("-")[0], "")
        ]
        for first in range(0, len(unsent), _MAX_FINDINGS_PER_MESSAGE):
            batch = unsent[first : first + _MAX_FINDINGS_PER_MESSAGE]
            _post(url, _message(batch))
            sent += [finding["id"] for finding in batch]
            notified = format_header("notified", _FORMAT_VERSION) | {"ids": sent}
            atomic_write_text(path, json.dumps(notified, indent=1))
    return len(unsent)


def _settled_findings(home: Home) -> list[dict[str, Any]]:
    """Return the open findings, except those of a target that a run is still timing.

    That run may yet clear them by timing them again, and its own check sends the rest.
    """
    findings = open_findings(home)
    idle = [target for target in findings["target"].unique() if not is_being_timed(home, target)]
    if not idle:
        return []
    # Query again, since a run may have cleared a finding and ended after the first query.
    candidates = {row["id"] for row in findings.to_dicts() if row["target"] in idle}
    return [row for row in open_findings(home).to_dicts() if row["id"] in candidates]


def _message(findings: list[dict[str, Any]]) -> dict[str, Any]:
    lines = [
        f"New regressions: {len(findings):,}",
        *map(describe_finding, findings[:_MAX_FINDINGS_IN_TEXT]),
    ]
    text = "\n".join(lines)
    for character, entity in {"&": "&amp;", "<": "&lt;", ">": "&gt;"}.items():
        text = text.replace(character, entity)  # or a chat service would take them for markup
    return {**format_header("regressions", _FORMAT_VERSION), "text": text, "findings": findings}


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Refuses redirects, because a redirected POST loses its body and would still count as sent."""

    def redirect_request(self, *arguments: object, **keywords: object) -> None:
        return None


def _post(url: str, message: dict[str, Any]) -> None:
    body = json.dumps(message, default=str).encode()
    try:
        if not url.lower().startswith(("http://", "https://")):
            raise ValueError
        request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
        urllib.request.build_opener(_NoRedirects).open(request, timeout=_TIMEOUT_S).close()
        return
    except urllib.error.HTTPError as error:
        error.close()
        cause = f"it answered with status {error.code}"
    except (OSError, HTTPException, ValueError) as error:
        # An error's own text may quote the URL, so only the system's error string is passed on.
        reason = getattr(error, "reason", error)
        cause = "it is no http or https URL, or gave no answer"
        if isinstance(reason, OSError) and reason.strerror:
            cause = reason.strerror.partition(":")[0].lower()
    raise TilewrightError(
        f"The webhook was not told: {cause}. {_HINT}, then run `tilewright regressions --notify`."
    )
