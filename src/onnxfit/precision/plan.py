"""A saved choice of float32 nodes. Replaying it needs no samples and gives the same bytes."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from onnxfit.errors import UsageError

FORMAT, VERSION = "onnxfit precision plan", 1


@dataclass(frozen=True)
class KeptNode:
    tensor: str  # Its first output, which identifies it.
    node: str
    op_type: str
    reason: str


@dataclass(frozen=True)
class Plan:
    kept: list[KeptNode]
    fp16_io: bool

    def to_bytes(self) -> bytes:
        return f"{json.dumps({'format': FORMAT, 'version': VERSION, **asdict(self)}, indent=2)}\n".encode()


def load_plan(path: Path) -> Plan:
    try:
        document = json.loads(path.read_bytes())
        if document["format"] != FORMAT:
            raise KeyError("format")
        if document["version"] > VERSION:
            raise UsageError(f"{path} is a plan of version {document['version']}; it needs a newer onnxfit")
        fields = ("tensor", "node", "op_type", "reason")
        kept = [
            KeptNode(str(row["tensor"]), *(str(row.get(name, "")) for name in fields[1:])) for row in document["kept"]
        ]
        return Plan(kept, document["fp16_io"] is True)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"{path} is not a precision plan that --save-plan wrote") from error
