"""ONNX Runtime as a program would use it, on a provider that has to be the one asked for.

The CUDA and TensorRT providers have been seen to fail here, and never to run: that needs a GPU.
"""

import json
import tempfile
from collections import Counter
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

from onnxfit.errors import UsageError
from onnxfit.runtimes.base import Feeds, Outputs, RunFailure
from onnxfit.runtimes.ort import OrtRunner, library

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider", "tensorrt": "TensorrtExecutionProvider"}


class ProviderRunner(OrtRunner):
    """With the runtime's default optimisations. The first run is profiled, to see where the nodes really ran."""

    def __init__(self, path: Path, provider: str) -> None:
        ort, self._wanted = library(), PROVIDERS[provider]
        if self._wanted not in ort.get_available_providers():
            raise UsageError(
                f"this ONNX Runtime has no {self._wanted}; it comes with onnxruntime-gpu. See `onnxfit doctor`"
            )
        options = ort.SessionOptions()
        options.log_severity_level = 4
        self._profile = tempfile.TemporaryDirectory(prefix="onnxfit-") if provider != "cpu" else None
        if self._profile:
            options.enable_profiling, options.profile_file_prefix = True, str(Path(self._profile.name) / "profile")
        with redirect_stdout(StringIO()):  # Where it announces its fallback.
            if provider != "cpu" and hasattr(ort, "preload_dlls"):  # From 1.21 on. It finds CUDA's wheels.
                ort.preload_dlls()
            self._open(path, options, [self._wanted])
        self._session.disable_fallback()
        if self._wanted not in self._session.get_providers():
            raise UsageError(
                f"{self._wanted} is installed and did not start, so the CPU would run the model. See `onnxfit doctor`"
            )

    def run(self, feeds: Feeds) -> Outputs:
        outputs = super().run(feeds)
        if self._profile:
            with self._profile:
                events = json.loads(Path(self._session.end_profiling()).read_bytes())
            self._profile = None
            placed = Counter(event.get("args", {}).get("provider") for event in events)
            if not placed[self._wanted]:
                raise RunFailure(f"{self._wanted} started and took no node, so the model ran elsewhere")
        return outputs
