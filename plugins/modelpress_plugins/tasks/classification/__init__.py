"""Image and text classification."""
