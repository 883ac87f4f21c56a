"""The two output formats for anyone's program: JSON, and a regular expression."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tilewright.core.status import Status
from tilewright.formats.tool_output import Reading

MICROSECONDS = {"ns": 1e-3, "us": 1.0, "ms": 1e3, "s": 1e6}


def _read_regex(text: str, pattern: str, unit: str) -> Iterator[Reading]:
    return _samples([match[1] for match in re.finditer(pattern, text, re.MULTILINE)], unit)


def _read_json(text: str, key: str, unit: str) -> Iterator[Reading]:
    times = []
    for document in _json_objects(text):
        yield from _json_failure(document)
        times += _json_times(document, key)
    yield from _samples(times, unit)


GENERIC = {"json": _read_json, "regex": _read_regex}


def _samples(times: Sequence[object], unit: str) -> Iterator[Reading]:
    if times:
        reading = Reading(0, ", ".join(map(str, times)))
        try:
            reading.samples_us = [float(str(each)) * MICROSECONDS[unit] for each in times]
        except ValueError:
            reading.fault = f"{reading.text[:100]} is not a time"
        yield reading


def _json_objects(text: str) -> Iterator[dict[str, Any]]:
    """The objects among other text, each on one line or on several."""
    decoder, position = json.JSONDecoder(), 0
    while (position := text.find("{", position)) >= 0:
        try:
            document, position = decoder.raw_decode(text, position)
            yield document
        except (ValueError, RecursionError):
            position += 1


def _json_times(document: Any, key: str) -> list[Any]:
    for part in [key] if key in document else key.split("."):
        document = document.get(part) if isinstance(document, dict) else None
    if document is None:
        return []
    return document if isinstance(document, list) else [document]


def _json_failure(document: Mapping[str, Any]) -> Iterator[Reading]:
    status, error = str(document.get("status", "ok")).lower(), document.get("error")
    error = error if isinstance(error, str) else None
    if any(
        document.get(key, True) in (False, "false") for key in ("correct", "passed", "verified")
    ):
        status = Status.WRONG
    if status != Status.OK or error:
        known = (
            Status(status) if status != Status.OK and status in tuple(Status) else Status.CRASHED
        )
        yield Reading(0, json.dumps(document), status=known, error=error)
