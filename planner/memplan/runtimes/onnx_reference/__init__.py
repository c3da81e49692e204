"""An ONNX model on the onnx package's reference operators, for `run --compare`."""
