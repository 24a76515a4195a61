"""Plans, build files, and the manifests that run an image."""
