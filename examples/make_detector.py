"""Writes a tiny detector with three faults that real exports have:  make_detector.py OUT.onnx

Its PRelu slope does not broadcast, its Resize scales are computed from a shape, and its boxes are decoded in
place, which exports as ScatterND. The weights are random.
"""

import sys

import numpy as np
import onnx
from onnx import numpy_helper, parser

GRAPH = """
<ir_version: 7, opset_import: ["": 12], producer_name: "onnxfit example">
detector (float[1,3,32,32] images) => (float[1,256,6] detections) {
    [stem] features = Conv<strides=[4,4]>(images, stem_weights)
    [stem_prelu] active = PRelu(features, slope)
    shape = Shape(active)
    size = Cast<to=1>(shape)
    larger = Mul(size, factors)
    scales = Div(larger, size)
    [upsample] wide = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(active, no_roi, scales)
    [head] raw = Conv(wide, head_weights)
    flat = Reshape(raw, rows)
    cells = Transpose<perm=[0,2,1]>(flat)
    unit = Sigmoid(cells)
    centres = Slice(unit, zero, two, two)
    pixels = Mul(centres, image_size)
    [decode] detections = ScatterND(unit, first_two_columns, pixels)
}
"""


def detector() -> onnx.ModelProto:
    random = np.random.default_rng(0)
    floats = {
        "stem_weights": random.standard_normal((16, 3, 4, 4)) / 7,
        "head_weights": random.standard_normal((6, 16, 1, 1)) / 4,
        "slope": random.random(16),
        "factors": [1, 1, 2, 2],
        "no_roi": [],
        "image_size": 32,
    }
    grid = np.stack(np.indices((1, 256, 2)), -1)
    integers = {"rows": [1, 6, -1], "zero": [0], "two": [2], "first_two_columns": grid}
    model = parser.parse_model(GRAPH)
    for constants, dtype in ((floats, np.float32), (integers, np.int64)):
        for name, data in constants.items():
            model.graph.initializer.append(numpy_helper.from_array(np.array(data, dtype), name))
    return model


if __name__ == "__main__":
    onnx.save(detector(), sys.argv[1])
