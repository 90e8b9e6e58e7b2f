"""What each TensorRT release, and ONNX Runtime, accepts."""
