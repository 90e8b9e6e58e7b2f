"""Whether a node is in a form that a target accepts, and if not, how it differs."""
