"""From PyTorch to ONNX. These modules import torch, so they are imported only when they are needed."""
