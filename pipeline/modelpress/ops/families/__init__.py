"""The traits, a file per family. Each file lists its own in `TRAITS`."""
