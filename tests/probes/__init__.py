"""Seeded models for asking a parser what it reads rightly: single nodes in `single`, and small graphs in `graphs`."""
