"""Where a checkpoint comes from, and how its tensors are read."""
