"""Inputs at the edges of what a model takes, each with the outputs of the original. Nothing here asks onnxfit."""

import faulthandler
import multiprocessing
import os
import signal
from collections import defaultdict
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np

from probes.meaning import is_defined
from probes.running import CannotRun, Session, difference, exposed
from probes.tensors import shake

_MOST_SECONDS = 30
LARGE = 2**24 + 1


class Edge(NamedTuple):
    kind: str  # empty, one, unequal, infinite, nan or large
    feed: dict
    expected: dict
    tensors: dict  # All of the main graph's, by name.


def edges_of(probe):
    """Those on which the original runs and has one right answer.

    ONNX Runtime aborts or hangs on some empty tensors, so a child tries them, and another goes on after one that dies.
    """
    context, found, candidates = multiprocessing.get_context("fork"), [], list(_candidates(probe))
    while candidates:
        ours, theirs = context.Pipe(duplex=False)
        child = context.Process(target=_try_each, args=[probe, candidates, theirs])
        child.start()
        theirs.close()
        with suppress(EOFError):
            while candidates:
                candidates.pop(0)
                found.append(ours.recv())
        child.join()
    return [edge for edge in found if edge]


def _try_each(probe, candidates, pipe):
    faulthandler.disable()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    open_session = cache(lambda: Session(exposed(probe.model)))
    for kind, feed in candidates:
        signal.alarm(_MOST_SECONDS)
        edge = None
        with suppress(CannotRun):
            tensors = feed | open_session().run(feed)
            if is_defined(probe.model, tensors) and _is_stable(probe, open_session(), feed, tensors):
                edge = Edge(kind, feed, {y.name: tensors[y.name] for y in probe.model.graph.output}, tensors)
        pipe.send(edge)


def _candidates(probe):
    feed, axes = probe.samples[0][0], defaultdict(list)
    for value in probe.model.graph.input:
        for axis, entry in enumerate(value.type.tensor_type.shape.dim):
            if entry.dim_param and feed[value.name].shape[axis]:  # An empty one has nothing to repeat.
                axes[entry.dim_param].append((value.name, axis))
    groups = [*axes.values(), [place for places in axes.values() for place in places]][: 2 * len(axes) - 1]
    for places in groups:
        yield "empty", _resized(feed, places, 0)
        yield "one", _resized(feed, places, 1)
    for place in (place for places in axes.values() if len(places) > 1 for place in places[:3]):
        yield "unequal", _resized(feed, [place], 1)
        yield "unequal", _resized(feed, [place], feed[place[0]].shape[place[1]] + 3)
    for name, data in [(name, data) for name, data in feed.items() if data.size > 4][:2]:
        if data.dtype.kind == "f":
            yield "infinite", feed | {name: _marked(data, [0], -np.inf)}
            yield "infinite", feed | {name: _marked(data, [data.size // 2, -1], -np.inf)}
            yield "nan", feed | {name: _marked(data, [data.size // 3], np.nan)}
        elif data.dtype.kind == "i" and data.itemsize >= 4:
            yield "large", feed | {name: data + LARGE}


def _resized(feed, places, length):
    feed = dict(feed)
    for name, axis in places:
        feed[name] = np.take(feed[name], np.arange(length), axis, mode="wrap")
    return feed


def _marked(data, places, value):
    data = data.copy()
    data.flat[places] = value
    return data


def _is_stable(probe, session, feed, tensors):
    """Where a little noise changes a result, a right implementation that rounds otherwise would look wrong."""
    noise = 3e-3 if probe.rtol > 1e-3 else 2e-5
    for sign in (1, -1):
        shaken = session.run({name: shake(data, sign * noise) for name, data in feed.items()})
        if difference({name: tensors[name] for name in shaken}, shaken, probe.rtol / 2, probe.atol / 2):
            return False
    return True
