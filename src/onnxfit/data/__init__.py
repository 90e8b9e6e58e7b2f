"""Samples and pictures: the one way of reading them, and the one pre-processing."""
