"""Record which operators and types the installed ONNX Runtime's CPU provider has:  record_onnxruntime.py

The `onnxruntime` target reads this record and not the installed package, so output is the same on every machine.
"""

import json
from collections import defaultdict
from pathlib import Path

import onnxruntime
from onnxruntime.capi import _pybind_state

RECORD = Path(__file__).resolve().parent.parent / "src/onnxfit/targets/data/onnxruntime.json"


def kernels() -> dict[str, list[list[object]]]:
    """For each operator: the first and last opset of a kernel, and its types by type parameter."""
    merged: dict[tuple[str, int, int], dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for kernel in _pybind_state.get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider":
            first, last = kernel.version_range
            types = merged[f"{kernel.domain}.{kernel.op_name}".lstrip("."), first, min(last, 99)]
            for param, names in kernel.type_constraints.items() if not kernel.domain else ():
                types[param] |= {name[7:-1].upper() for name in names if name.startswith("tensor(")}
    table = defaultdict(list)
    for (op, first, last), types in sorted(merged.items()):
        table[op].append([first, last, {param: " ".join(sorted(names)) for param, names in sorted(types.items())}])
    return table


if __name__ == "__main__":
    rows = ",\n".join(f"{json.dumps(op)}: {json.dumps(entries)}" for op, entries in kernels().items())
    RECORD.write_text(f'{{"version": "{onnxruntime.__version__}", "kernels": {{\n{rows}\n}}}}\n')
