"""Results as JSON documents, and the versioned documents that are left beside engines and on boards."""

import json
import math
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

from onnxfit.backports import StrEnum
from onnxfit.errors import UsageError
from onnxfit.version import SCHEMA_VERSION

UNLESS_NONE = {"omit": "none"}  # A field's metadata: its key is in the document only when it has a value.


class Document:
    """What a public function returns. `to_dict` gives the document that `--json` prints."""

    def to_dict(self) -> dict[str, Any]:
        return {"schema_version": SCHEMA_VERSION, **plain(self)}


def plain(value: Any) -> Any:
    if is_dataclass(value):
        public = ((f, getattr(value, f.name)) for f in fields(value) if not f.name.startswith("_"))
        return {f.name: plain(item) for f, item in public if item is not None or f.metadata != UNLESS_NONE}
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None  # JSON has no infinity.
    return str(value) if isinstance(value, Path | StrEnum) else value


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
