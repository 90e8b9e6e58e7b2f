"""The changes that `edit` makes to a model, and the check that each did no more than it says."""
