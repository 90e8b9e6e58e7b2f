"""ONNX's operator tests as the case folders that `parsers.py --cases` reads:  operator_cases.py FOLDER

Only a test's first input stays an input. The others become initializers, which is how exporters write them.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from assess import session
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case import node as node_tests

from onnxfit.backports import ignoring_warnings

BINDING_TYPES = ["bool", "float16", "float32", "int32", "int64"]
LEFT_OUT = re.compile("_expanded|bernoulli|multinomial|random|training_dropout")  # Twins, and random operators.


def tensors(declared: Any, values: Any) -> dict[str, np.ndarray] | None:
    """None if a value is a sequence, an optional or a map."""
    found = {}
    for binding, value in zip(declared, values):
        if isinstance(value, TensorProto):
            value = numpy_helper.to_array(value)
        if not isinstance(value, np.ndarray | np.generic):
            return None
        found[binding.name] = np.asarray(value)
    return found


def can_be_bound(array: np.ndarray) -> bool:
    return array.size > 0 and array.dtype.name in BINDING_TYPES


def holds_in_onnxruntime(model: onnx.ModelProto, feed: Any, expected: Any, tolerances: dict[str, float]) -> bool:
    try:
        results = session(model.SerializeToString()).run(list(expected), feed)
    except Exception:  # ONNX Runtime's errors share no other class.
        return False
    return all(
        got.shape == right.shape and np.allclose(got, right, equal_nan=True, **tolerances)
        for got, right in zip(results, expected.values())
    )


def write_case(test: Any, folder: Path) -> None:
    """Writes nothing for a test that TensorRT could not bind, or that ONNX Runtime could not judge."""
    model, (given, wanted) = test.model, test.data_sets[0]
    inputs, expected = tensors(model.graph.input, given), tensors(model.graph.output, wanted)
    if not inputs or not expected:
        return
    (name, first), *others = inputs.items()
    if not all(map(can_be_bound, [first, *expected.values()])):
        return
    model.graph.initializer.extend(numpy_helper.from_array(array, other) for other, array in others)
    del model.graph.input[1:]
    model.ir_version = max(model.ir_version, onnx.IR_VERSION_2019_1_22)  # Before it, an initializer has to be an input.
    tolerances = {"rtol": 1e-2, "atol": 1e-3} if first.dtype == np.float16 else {"rtol": 1e-3, "atol": 1e-4}
    if holds_in_onnxruntime(model, {name: first}, expected, tolerances):
        folder.mkdir(parents=True)
        onnx.save(model, folder / "model.onnx")
        np.savez(folder / "inputs.npz", **{name: first})
        np.savez(folder / "expected.npz", **expected)
        (folder / "case.json").write_text(json.dumps(tolerances))


def write_cases(folder: Path, operator: str | None = None) -> list[Path]:
    np.random.seed(0)  # The tests draw their inputs as they are collected.
    with ignoring_warnings():
        tests = node_tests.collect_testcases(operator)
    for test in tests:
        if not LEFT_OUT.search(test.name):
            write_case(test, folder / test.name.removeprefix("test_"))
    return sorted(folder.iterdir())


if __name__ == "__main__":
    print(len(write_cases(Path(sys.argv[1]))), "cases")
