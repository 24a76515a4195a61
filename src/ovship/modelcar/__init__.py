"""A folder as a KServe modelcar image, and back."""
