"""What can be known about values without running the model."""
