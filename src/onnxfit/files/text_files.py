"""Text as editors, spreadsheets and shells save it: UTF-8, UTF-16 as from PowerShell, or Windows' own encoding."""

import json
from pathlib import Path

from onnxfit.errors import UsageError


def decode_text(data: bytes, errors: str = "strict") -> str:
    encoding = json.detect_encoding(data)  # By fixed rules, so that no machine guesses differently.
    try:
        return data.decode(encoding)
    except UnicodeDecodeError:
        return data.decode("cp1252" if encoding.startswith("utf-8") else encoding, errors)


def read_text(path: Path) -> str:
    try:
        text = decode_text(path.read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not a text file") from error
    if "\0" in text:
        raise UsageError(f"{path} is not a text file")
    return text
