"""A saved choice of nodes and of scales. Replaying it needs no samples and gives the same bytes."""

import base64
import json
import math
import zlib
from dataclasses import KW_ONLY, asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from onnxfit.errors import UsageError
from onnxfit.graph.dtypes import Array
from onnxfit.limits import MOST_ARRAY_BYTES
from onnxfit.precision.scheme import Parameters, Quantiser, schemes

FORMAT = "onnxfit precision plan"
_FIRST_SCHEME = "half"  # What a plan that names none is for.
_ARRAY_TYPES = {"gains": "<f4", "shifts": "<f4", "roundings": "i1"}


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
    scheme: str
    _: KW_ONLY
    parameters: Parameters = field(default_factory=Parameters)
    fp16: bool = False  # Beside a quantiser.
    float32: list[KeptNode] = field(default_factory=list)
    weights: str = ""  # The digest of those that the parameters were measured on.

    def to_bytes(self) -> bytes:
        document = {
            "format": FORMAT,
            "version": _version_for(self.scheme),
            "kept": [*map(asdict, self.kept)],
            "fp16_io": self.fp16_io,
            "scheme": self.scheme,
            "scales": self.parameters.scales,
        }
        if isinstance(schemes()[self.scheme], Quantiser):
            document |= {"fp16": self.fp16, "float32": [*map(asdict, self.float32)]}
            document |= {"weights": self.weights, "ranges": self.parameters.ranges}
            for kind, dtype in _ARRAY_TYPES.items():
                document[kind] = {name: _packed(x.astype(dtype)) for name, x in getattr(self.parameters, kind).items()}
        return f"{json.dumps(document, indent=2)}\n".encode()


def load_plan(path: Path) -> Plan:
    try:
        document = json.loads(path.read_bytes())
        if document["format"] != FORMAT:
            raise KeyError("format")
        scheme = document.get("scheme", _FIRST_SCHEME)
        if scheme not in schemes():
            raise UsageError(f"{path} is a plan for {scheme} precision; it needs a newer onnxfit")
        if document["version"] > _version_for(scheme):
            raise UsageError(f"{path} is a plan of version {document['version']}; it needs a newer onnxfit")
        return Plan(
            _nodes(document["kept"]),
            document["fp16_io"] is True,
            scheme,
            parameters=_parameters(document),
            fp16=document.get("fp16") is True,
            float32=_nodes(document.get("float32", [])),
            weights=str(document.get("weights", "")),
        )
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, zlib.error) as error:
        raise UsageError(f"{path} is not a precision plan that --save-plan wrote") from error


def _version_for(scheme: str) -> int:
    """Half precision needs nothing that version 1 lacks, so earlier releases can go on reading its plans."""
    return 2 if isinstance(schemes()[scheme], Quantiser) else 1


def _nodes(rows: list[dict[str, Any]]) -> list[KeptNode]:
    fields = ("node", "op_type", "reason")
    return [KeptNode(str(row["tensor"]), *(str(row.get(name, "")) for name in fields)) for row in rows]


def _parameters(document: dict[str, Any]) -> Parameters:
    arrays = {
        kind: {name: _unpacked(text, dtype) for name, text in document.get(kind, {}).items()}
        for kind, dtype in _ARRAY_TYPES.items()
    }
    scales = {name: float(scale) for name, scale in document.get("scales", {}).items()}
    if not all(0 < scale < math.inf for scale in scales.values()) or any(
        x.min() <= 0 for x in arrays["gains"].values()
    ):
        raise ValueError("a factor is not positive")
    return Parameters(ranges=str(document.get("ranges", "")), scales=scales, **arrays)


def _packed(array: Array) -> str:
    return base64.b64encode(zlib.compress(array.tobytes(), 1)).decode()


def _unpacked(text: str, dtype: str) -> Array:
    stream = zlib.decompressobj()
    array = np.frombuffer(stream.decompress(base64.b64decode(text, validate=True), MOST_ARRAY_BYTES), dtype)
    if not stream.eof or not np.isfinite(array).all():
        raise ValueError("an array is damaged")
    return array
