"""Labelled pictures, in the layouts that training tools and labelling tools write."""
