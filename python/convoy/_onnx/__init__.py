"""Reads ONNX models for convoy.onnx."""
