"""Repair, simplify, lower and spell. A pass changes the model of a `Job`, and returns what it found."""
