"""Half precision: conversion, emulation, and finding what has to stay in float32."""
