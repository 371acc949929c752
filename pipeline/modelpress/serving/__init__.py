"""Opening a build and running it. Nothing here imports torch."""
