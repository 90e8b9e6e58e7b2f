"""Reads the versioned JSON documents that onnxfit leaves beside engines and on boards."""

import json
from typing import Any

from onnxfit.errors import UsageError


def document_in(data: str | bytes, kind: str, newest: int, origin: object) -> dict[str, Any] | None:
    """None if the data is not a document of that kind."""
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        return None
    if not isinstance(document, dict) or document.get("format") != kind:
        return None
    if document.get("version") not in range(1, newest + 1):
        raise UsageError(f"{origin} is an {kind} of version {document.get('version')}; upgrade onnxfit to read it")
    return document
