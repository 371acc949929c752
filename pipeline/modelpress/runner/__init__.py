"""Plans, the stage cache, run folders, gates and the manifest."""
