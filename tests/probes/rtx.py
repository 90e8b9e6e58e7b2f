"""A judge that asks the real TensorRT-RTX builder. It needs no GPU, so it sees output shapes but no numbers."""

import faulthandler
import multiprocessing
import os
from functools import cache

import numpy as np

from probes.verdicts import Verdict

RELEASES = ["rtx"]
_TIMEOUT = 300


def judge(release, model, samples, rtol=None, atol=None):
    process, pipe = _child()
    try:
        pipe.send((model, samples))
        if pipe.poll(_TIMEOUT):
            return pipe.recv()
        process.kill()
        verdict = Verdict("harness", "the builder took too long")
    except (EOFError, ConnectionError):
        verdict = Verdict("crash", "the builder aborted")
    process.join()
    _child.cache_clear()
    return verdict


@cache
def _child():
    """The library can abort, so it lives in a process of its own. That is kept, since starting takes a while."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=[theirs, ours], daemon=True)
    process.start()
    theirs.close()
    return process, ours


def _serve(pipe, other_end):
    import tensorrt_rtx as trt

    from onnxfit.runtimes.tensorrt_child import logger_for

    other_end.close()
    faulthandler.disable()
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    errors = []
    logger = logger_for(trt, errors.append)
    builder = trt.Builder(logger)
    while True:
        model, samples = pipe.recv()
        errors.clear()
        network = builder.create_network(0)
        parser = trt.OnnxParser(network, logger)
        if not parser.parse(model):
            faults = (parser.get_error(index).desc() for index in range(parser.num_errors))
            pipe.send(Verdict("refused", next((text for text in errors if "Error Code" in text), " ".join(faults))))
        elif not builder.build_serialized_network(network, _config(builder, network, [feed for feed, _ in samples])):
            pipe.send(Verdict("refused", f"does not build: {' '.join(errors[:1])}"))
        else:
            pipe.send(_shapes_verdict(network, samples[0][1]))


def _config(builder, network, feeds):
    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    for index in range(network.num_inputs):
        tensor = network.get_input(index)
        arrays = [feed[tensor.name] for feed in feeds]
        if tensor.is_shape_tensor and arrays[0].dtype.kind == "i":
            profile.set_shape_input(tensor.name, *_range([array.ravel() for array in arrays]))
        if -1 in tuple(tensor.shape):
            profile.set_shape(tensor.name, *_range([array.shape for array in arrays]))
    config.add_optimization_profile(profile)
    return config


def _range(rows):
    return np.min(rows, 0).tolist(), np.array(rows[0]).tolist(), np.max(rows, 0).tolist()


def _shapes_verdict(network, expected):
    for index in range(network.num_outputs):
        tensor = network.get_output(index)
        shape, right = tuple(tensor.shape), expected[tensor.name].shape
        if len(shape) != len(right) or any(length not in (-1, wanted) for length, wanted in zip(shape, right)):
            return Verdict("misread", f"{tensor.name} has shape {shape}, not {right}")
    return Verdict("right")
