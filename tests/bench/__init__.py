"""Measures qcc beside ONNX Runtime's quantizer, "the reference". Run it with `./dev bench`."""
