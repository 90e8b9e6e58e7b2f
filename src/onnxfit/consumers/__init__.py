"""The programs that load a model, and what each of them expects of it."""
