"""Bytes for weights, KV cache and runtime, and what this machine has."""
