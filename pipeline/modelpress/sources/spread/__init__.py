"""`spread_error`, which compares outputs of any kind with the source's."""
