"""What a run leaves: its folder, manifest, gates and verdicts."""
