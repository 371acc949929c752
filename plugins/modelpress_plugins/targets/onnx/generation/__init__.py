"""The files of a model that generates, and running them with a cache."""
