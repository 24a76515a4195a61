"""From a checkpoint to a finished model folder in a repository."""
