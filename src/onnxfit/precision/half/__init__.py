"""Half precision: conversion, emulation, and finding what has to stay in float32."""

from onnxfit.precision.half.scheme import Half

__all__ = ["Half"]
