"""ONNX's reference evaluator: slow, and able to run types that ONNX Runtime has no kernel for."""

from pathlib import Path

import onnx

from onnxfit.backports import ignoring_warnings
from onnxfit.runtimes.base import Feeds, Outputs, RunFailure, one_line


class ReferenceRunner:
    def __init__(self, path: Path) -> None:
        from onnx.reference import ReferenceEvaluator

        try:
            self._evaluator = ReferenceEvaluator(onnx.load(path))
        except Exception as error:
            raise RunFailure(one_line(error)) from error

    def run(self, feeds: Feeds) -> Outputs:
        taken = {name: feeds[name] for name in self._evaluator.input_names if name in feeds}
        try:
            with ignoring_warnings():
                return dict(zip(self._evaluator.output_names, self._evaluator.run(None, taken)))
        except Exception as error:
            raise RunFailure(one_line(error)) from error
