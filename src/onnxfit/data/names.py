"""Class names in text files and YAML."""

import re
from pathlib import Path
from typing import Any

from onnxfit.errors import UsageError
from onnxfit.files.text_files import read_text
from onnxfit.text import printable

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def yaml_entries(path: Path) -> dict[str, Any]:
    import yaml

    try:  # The base loader keeps a class called `no` or `1.10` as text.
        document = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    return document if isinstance(document, dict) else {}


def yaml_entry(path: Path, key: str) -> Any:
    if key not in (entries := yaml_entries(path)):
        raise UsageError(f"{path} has no `{key}`")
    return entries[key]


def listed_names(names: Any, origin: object) -> list[str]:
    if isinstance(names, dict) and sorted(map(str, names)) == sorted(map(str, range(len(names)))):
        names = [name for _, name in sorted(names.items(), key=lambda item: int(item[0]))]
    if not isinstance(names, list) or not all(isinstance(name, str | int) for name in names):
        raise UsageError(f"the names in {origin} are neither a list nor numbered from 0")
    return [_CONTROL.sub(lambda found: printable(found[0]), " ".join(str(name).split())) for name in names]


def names_in(path: Path) -> list[str]:
    if is_yaml(path):
        return listed_names(yaml_entry(path, "names"), path)
    return listed_names(read_text(path).strip().replace("\r\n", "\n").replace("\r", "\n").split("\n"), path)
