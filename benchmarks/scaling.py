"""How time and memory grow with a graph: the whole of a long chain model against its first tenth.

scaling.py CHAIN.onnx
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from measure import markdown, measure

# In a child, because a child's peak memory starts from its parent's.
TENTH = """
import sys, onnx
model = onnx.load(sys.argv[1])
del model.graph.node[len(model.graph.node) // 10 :]
model.graph.output[0].name = model.graph.node[-1].output[0]
used = {name for node in model.graph.node for name in node.input}
kept = [tensor for tensor in model.graph.initializer if tensor.name in used]
del model.graph.initializer[:]
model.graph.initializer.extend(kept)
onnx.save(model, sys.argv[2])
"""

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        tenth, out = Path(folder) / "tenth.onnx", Path(folder) / "out.onnx"
        subprocess.run([sys.executable, "-c", TENTH, sys.argv[1], tenth], check=True)
        small, large = (
            measure([sys.executable, "-m", "onnxfit", "simplify", model, out, "--no-verify"])
            for model in (tenth, sys.argv[1])
        )
    assert small.status == large.status == 0
    rows: list[list[object]] = [
        [name, f"{a:.1f}", f"{b:.1f}", f"{b / a:.1f}"]
        for name, a, b in zip(("seconds", "peak MB"), small[1:], large[1:])
    ]
    print(markdown(["", "A tenth", "Whole", "Ratio"], rows))
