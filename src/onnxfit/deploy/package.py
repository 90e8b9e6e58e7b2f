"""The files of a bundle."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnxfit.data.samples import Sample
from onnxfit.deploy import board
from onnxfit.deploy.criteria import Criteria
from onnxfit.deploy.profiles import Profile
from onnxfit.deploy.trtexec import Trtexec
from onnxfit.files.read import sha256_of
from onnxfit.files.write import Written
from onnxfit.runtimes.engine_record import EnginePrecision
from onnxfit.version import VERSION

_SCRIPT = "board.py"
FIXED_FILES = (_SCRIPT, board.MANIFEST)  # In every bundle, whatever its samples.


@dataclass(kw_only=True)
class Package:
    target: str
    release: str
    trtexec: Trtexec
    profile: Profile
    precision: EnginePrecision
    workspace: int | None
    samples: list[dict[str, Any]] = field(default_factory=list)
    _files: dict[str, bytes] = field(default_factory=dict)

    @property
    def next_folder(self) -> str:
        return f"samples/{len(self.samples)}"

    def add(self, sample: Sample, criteria: Criteria) -> None:
        paths = {name: f"{self.next_folder}/input_{index}.bin" for index, name in enumerate(sample.feeds)}
        self._files |= {paths[name]: self.trtexec.as_bound(name, array) for name, array in sample.feeds.items()}
        self._files |= criteria.files
        flags = self.trtexec.feeding(paths, {n: self.profile.lengths(n, sample.feeds) for n in self.profile.ranges})
        self.samples.append(
            {"label": sample.label, "flags": flags, "outputs": criteria.outputs, "boxes": criteria.boxes}
        )

    def files(self, model: Written) -> dict[str, bytes]:
        """All that goes beside the model. The hashes let the board tell a broken copy from a wrong engine."""
        digests = {name: hashlib.sha256(data).hexdigest() for name, data in self._files.items()}
        digests |= {model.data_file.name: sha256_of(model.data_file)} if model.data_file else {}
        manifest = {
            "format": board.BUNDLE_FORMAT,
            "version": board.VERSION,
            "onnxfit": VERSION,
            "target": self.target,
            "tensorrt": self.release,
            "precision": self.precision,
            "build": self.trtexec.building(self.profile, self.precision, self.workspace),
            "samples": self.samples,
            "files": {model.path.name: model.sha256, **digests},
        }
        script = Path(board.__file__).read_bytes().replace(b"\r\n", b"\n")
        return self._files | {_SCRIPT: script, board.MANIFEST: json.dumps(manifest, indent=1).encode()}
