"""Inference engines for PyTorch, ONNX Runtime and OpenVINO."""
