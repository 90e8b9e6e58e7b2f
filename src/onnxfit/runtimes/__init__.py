"""The libraries that run or build a model. Each is imported here alone, and only when it is needed."""
