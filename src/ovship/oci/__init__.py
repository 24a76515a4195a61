"""References, layers, the layout folder and the registry client. Knows nothing of models."""
