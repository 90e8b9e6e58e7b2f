"""The public functions, each the whole of one command."""
