"""Starts each ONNX Runtime provider on a tiny model, and prints a JSON line for each step.

It runs as a process of its own, since a broken install can abort on import. The interpreter may be a board's
Python 3.6, with nothing of onnxfit.
"""

import contextlib
import io
import json
import sys


def report(**facts: object) -> None:
    print(json.dumps(facts), file=sys.__stdout__, flush=True)


def probe(model: bytes, preload: bool) -> None:
    import onnxruntime

    available = onnxruntime.get_available_providers()
    report(version=onnxruntime.__version__, providers=available)
    if preload and "CUDAExecutionProvider" in available and hasattr(onnxruntime, "preload_dlls"):
        with contextlib.redirect_stdout(io.StringIO()):
            onnxruntime.preload_dlls()
        report(preloaded=True)
    for provider in available:
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                started = provider in onnxruntime.InferenceSession(model, providers=[provider]).get_providers()
        except Exception:
            started = False
        report(provider=provider, started=started)


if __name__ == "__main__":
    probe(sys.stdin.buffer.read(), "preload" in sys.argv)
