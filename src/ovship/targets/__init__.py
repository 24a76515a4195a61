"""The server releases, and the environments that stand in for them."""
