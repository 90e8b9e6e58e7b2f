"""The file beside an engine that says what it was built from and for."""

import json
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from onnxfit.backports import StrEnum
from onnxfit.documents import document_in
from onnxfit.errors import ModelFileError
from onnxfit.files.read import sha256_of

_FORMAT, _VERSION = "onnxfit engine record", 1


class EnginePrecision(StrEnum):
    FLOAT32 = "float32"
    SWITCH = "fp16 switch"
    IN_THE_FILE = "half in the file"
    QUANTISED = "Q/DQ in the file"
    CALIBRATED = "int8 by a calibration cache"


@dataclass(frozen=True)
class EngineRecord:
    engine_sha256: str
    model: str | None  # The ONNX file's name.
    model_sha256: str | None
    target: str
    library: str  # tensorrt or tensorrt_rtx
    library_version: str
    compute_capabilities: list[str]  # Empty for the builder's default.
    precision: str  # An `EnginePrecision`, or one that a later onnxfit wrote.
    profile: dict[str, list[list[int]]]  # For each dynamic input: min, opt and max.
    inputs: list[dict[str, Any]]
    outputs: list[dict[str, Any]]
    metadata: dict[str, str]
    detector: str | None  # The family, as `--layout` names it.
    plugin_libraries: list[str]
    dla_core: int | None
    onnxfit: str

    def to_bytes(self) -> bytes:
        return json.dumps({"format": _FORMAT, "version": _VERSION, **asdict(self)}, indent=1).encode()


def record_path(engine: Path) -> Path:
    return engine.with_name(f"{engine.name}.json")


def read_record(engine: Path) -> EngineRecord | None:
    """None if there is none. A record of some other engine is an error, since it would mislead."""
    path = record_path(engine)
    try:
        document = document_in(path.read_bytes(), _FORMAT, _VERSION, path)
        if document is None:
            return None
        record = EngineRecord(**{field.name: document[field.name] for field in fields(EngineRecord)})
        is_current = record.engine_sha256 == sha256_of(engine)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise ModelFileError(f"cannot read {error.filename}: {error.strerror}") from error
    except KeyError as error:
        raise ModelFileError(f"{path} is damaged: it has no {error}") from error
    if not is_current:
        raise ModelFileError(f"{path} describes another engine than {engine.name}; build again, or delete the record")
    return record
