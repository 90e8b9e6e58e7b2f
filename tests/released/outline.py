"""The keys of a JSON document and the kinds of their values, without the values."""

import json
from pathlib import Path

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/surface.json"))
# Their keys are names from a model or a machine.
MAPPINGS = {"facts", "files", "metadata", "operators", "opsets", "parameters", "profile", "rewrites", "versions"}
KINDS = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}


def outline(document):
    """Such as {"findings": ["array"], "findings[].rule": ["string"]}. A key that is only ever null has no kind."""
    kinds = {}

    def visit(path, value):
        kinds.setdefault(path, set()).update([] if value is None else [KINDS[type(value)]])
        if isinstance(value, list):
            for item in value:
                visit(f"{path}[]", item)
        elif isinstance(value, dict) and path.rpartition(".")[2] not in MAPPINGS:
            for key, item in value.items():
                visit(f"{path}.{key}", item)

    for key, value in document.items():
        visit(key, value)
    return {path: sorted(found) for path, found in kinds.items()}


def lost(released, document):
    """The keys of a released outline that the document lacks, or at which it holds another kind of value."""
    today = outline(document)
    return [
        path
        for path, kinds in released.items()
        if not path.endswith("[]") and (path not in today or (kinds and today[path] and not {*kinds} & {*today[path]}))
    ]


def stored(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))
