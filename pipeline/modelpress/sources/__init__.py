"""What a run starts from: the model, its samples and the user's code."""
