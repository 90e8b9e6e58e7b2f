"""A model or an engine on a runtime, and two of those compared."""
