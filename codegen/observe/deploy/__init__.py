"""References, and the way from an exported program to ONNX."""
