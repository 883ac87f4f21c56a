"""Posts each open finding to the user's webhook, once. Its URL is a secret, and is never shown."""

import json
import os
import urllib.error
import urllib.request
from http.client import HTTPException
from typing import Any

from tilewright.core.errors import TilewrightError
from tilewright.core.files import atomic_write_text, file_lock, format_header, read_document
from tilewright.workflows.project import Project
from tilewright.workflows.regressions.findings import describe_finding, open_findings

WEBHOOK_VARIABLE = "TILEWRIGHT_WEBHOOK_URL"

_VERSION = 1  # of the message, and of the list of what was sent
_TIMEOUT_S = 10
_IN_A_MESSAGE, _IN_ITS_TEXT = 500, 10
_CURE = f"Check {WEBHOOK_VARIABLE}, or webhook under [regressions] in the settings"


def webhook_url(project: Project) -> str:
    """Empty if there is none."""
    url = os.environ.get(WEBHOOK_VARIABLE) or project.settings.regressions.webhook or ""
    return url.strip()


def notify_webhook(project: Project) -> int:
    """Returns how many findings were sent. Those that a failure leaves go with the next call."""
    if not (url := webhook_url(project)):
        return 0
    home = project.home
    path = home.root / "notified.json"
    with file_lock(home.lock("webhook")):
        sent = read_document(path, "notified", _VERSION).get("ids", []) if path.exists() else []
        # An id is a series and a date. Late history can move the date back; it is still no news.
        latest = {name.partition("-")[0]: name for name in sorted(sent)}
        news = [
            finding
            for finding in open_findings(home).to_dicts()
            if finding["id"] > latest.get(finding["id"].partition("-")[0], "")
        ]
        for first in range(0, len(news), _IN_A_MESSAGE):
            batch = news[first : first + _IN_A_MESSAGE]
            _post(url, _message(batch))
            sent += [finding["id"] for finding in batch]
            atomic_write_text(
                path, json.dumps({**format_header("notified", _VERSION), "ids": sent}, indent=1)
            )
    return len(news)


def _message(findings: list[dict[str, Any]]) -> dict[str, Any]:
    lines = [f"New regressions: {len(findings):,}", *map(describe_finding, findings[:_IN_ITS_TEXT])]
    text = "\n".join(lines)
    for character, entity in {"&": "&amp;", "<": "&lt;", ">": "&gt;"}.items():
        text = text.replace(character, entity)  # or a chat service would take them for markup
    return {**format_header("regressions", _VERSION), "text": text, "findings": findings}


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirected POST loses its body, and would still count as sent."""

    def redirect_request(self, *arguments: object, **named: object) -> None:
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
        # An error's own text may quote the URL, so only the system's words are passed on.
        reason = getattr(error, "reason", error)
        cause = "it is no http or https URL, or gave no answer"
        if isinstance(reason, OSError) and reason.strerror:
            cause = reason.strerror.partition(":")[0].lower()
    raise TilewrightError(
        f"The webhook was not told: {cause}. {_CURE}, then run `tilewright regressions --notify`."
    )
