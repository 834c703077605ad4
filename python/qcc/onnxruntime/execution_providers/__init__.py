"""Configurations for the execution providers of ONNX Runtime."""
