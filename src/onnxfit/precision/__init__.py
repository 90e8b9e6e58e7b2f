"""Lower precisions: one search and one plan, and a folder for each `Scheme`."""
