"""Detections are arrays of rows: left, top, right, bottom, score and class."""

import numpy as np

from onnxfit.graph.dtypes import Array


def best_first(rows: Array) -> Array:
    return rows[np.argsort(-rows[:, 4], kind="stable")]


def above(rows: Array, confidence: float) -> Array:
    return rows[rows[:, 4] > confidence]


def areas(rows: Array) -> Array:
    return (rows[..., 2] - rows[..., 0]) * (rows[..., 3] - rows[..., 1])


def intersections(row: Array, rows: Array) -> Array:
    return (np.minimum(row[2:4], rows[:, 2:4]) - np.maximum(row[:2], rows[:, :2])).clip(0).prod(1)


def ious(row: Array, rows: Array) -> Array:
    shared = intersections(row, rows)
    return np.where((rows[:, :4] == row[:4]).all(1), 1, shared / np.maximum(areas(row) + areas(rows) - shared, 1e-9))
