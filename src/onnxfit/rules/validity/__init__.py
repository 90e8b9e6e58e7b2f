"""Rules that make a file valid ONNX. What they leave is the reference if the original cannot run."""
