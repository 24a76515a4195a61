"""Recipes, kernels, and the stream from a checkpoint into the weights file."""
