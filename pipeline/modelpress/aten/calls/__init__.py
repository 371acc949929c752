"""One ATen call: by its rule, by torch's decomposition, or as it is."""
