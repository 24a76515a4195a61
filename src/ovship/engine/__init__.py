"""Runs a model folder on openvino-genai. Knows nothing of HTTP."""
