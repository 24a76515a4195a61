"""OVMS's `graph.pbtxt` and `config.json`, read and written."""
