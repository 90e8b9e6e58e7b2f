"""Settles what is exported: the example inputs, the dynamic axes, and the samples that will judge the result."""

from dataclasses import dataclass

import torch

from onnxfit.data.samples import Sample
from onnxfit.errors import UsageError
from onnxfit.exporters import examples
from onnxfit.exporters.examples import Axes
from onnxfit.exporters.loaded import Loaded
from onnxfit.exporters.options import ExportOptions
from onnxfit.exporters.signature import Arguments, parameter_names
from onnxfit.exporters.subject import TorchSubject, as_feeds
from onnxfit.limits import MOST_GENERATED_ELEMENTS
from onnxfit.text import nearest_names

_USUAL_IDS = 100


@dataclass(frozen=True)
class Plan:
    subject: TorchSubject
    axes: Axes
    samples: list[Sample]  # The example comes first.
    notes: list[str]
    metadata: dict[str, str]

    @property
    def shapes(self) -> dict[str, list[int | str]]:
        return {
            name: [self.axes.get(name, {}).get(axis, size) for axis, size in enumerate(tensor.shape)]
            for name, tensor in self.subject.example.items()
        }


def make_plan(loaded: Loaded, options: ExportOptions) -> Plan:
    notes, device = list(loaded.notes), _device(options.device)
    arguments, names = _arguments(loaded, options, notes)
    outputs = options.output_names or loaded.outputs
    subject = TorchSubject(loaded.module, arguments, options.input_names or names, outputs, device)
    example, asked = subject.example, _asked_axes(loaded, options, subject.example)
    axes = examples.usual_axes(example) | asked if options.dynamic is True else asked
    second = examples.other_sizes(example, axes, subject.accepts)
    for label in examples.sizes_of(example, axes).keys() - second.keys():
        if label in examples.sizes_of(example, asked):
            raise UsageError(f"the axis '{label}' cannot be dynamic: the module ran at no other length of it")
    if fixed := [label for label in examples.sizes_of(example, axes) if label not in second]:
        notes.append(f"the module runs at only one {' and '.join(fixed)}, so that stays fixed")
    axes = {name: {a: label for a, label in named.items() if label in second} for name, named in axes.items()}
    tried = [*examples.variations(example)]
    if second:
        tried.append(("another size", examples.with_other_values(examples.resized(example, axes, second))))
    if examples.sizes_of(example, axes).get("batch", 1) > 1:
        tried.append(("a batch of one", examples.resized(example, axes, {"batch": 1})))
    kept = [("the example", example), *(pair for pair in tried if subject.accepts(pair[1]))]
    if second and "another size" not in dict(kept):
        kept.append(("another size", examples.resized(example, axes, second)))
    samples, metadata = [Sample(label, as_feeds(tensors)) for label, tensors in kept], loaded.metadata
    if loaded.sized_metadata:
        name, image = next(iter(example.items()))
        metadata = metadata | loaded.sized_metadata(list(image.shape), axes.get(name, {}))
    return Plan(subject, axes, samples, notes + subject.notes, metadata)


def _device(given: str) -> str:
    """As YOLOv5 spells it: cpu, 0, cuda:0 or mps."""
    text = str(given).strip().lower().split(",")[0] or "cpu"
    text = f"cuda:{text}" if text.isdecimal() else text
    try:
        torch.zeros(1, device=text).cpu()
    except (RuntimeError, AssertionError, NotImplementedError, ImportError) as error:
        raise UsageError(f"there is no device '{given}' here; leave --device out: even --half needs no GPU") from error
    return text


def _arguments(loaded: Loaded, options: ExportOptions, notes: list[str]) -> tuple[Arguments, list[str]]:
    sized = options.image_size or options.batch_size
    example = loaded.example if options.example is None and not (options.shapes or sized) else options.example
    if example is not None:
        if sized or options.types:
            raise UsageError("--imgsz, --batch-size and --input-type do not apply where example inputs are given")
        return Arguments.of(example, loaded.module), []
    shapes = _shapes(loaded, options, notes)
    if unknown := sorted(options.types.keys() - shapes.keys() - {""}):
        raise UsageError(f"there is no input '{unknown[0]}'; the nearest are {nearest_names(unknown[0], list(shapes))}")
    tables = [part.num_embeddings for part in loaded.module.modules() if isinstance(part, torch.nn.Embedding)]
    types = {name: options.types.get(name) or options.types.get("", "") for name in shapes}
    tensors = examples.from_shapes(shapes, types, min(max(tables, default=_USUAL_IDS), _USUAL_IDS))
    if set(tensors) <= set(parameter_names(loaded.module)):
        return Arguments((), tensors), []
    return Arguments(tuple(tensors.values()), {}), list(tensors)


def _shapes(loaded: Loaded, options: ExportOptions, notes: list[str]) -> dict[str, list[int | str]]:
    if options.shapes and (options.image_size or options.batch_size):
        raise UsageError("give either --input-shape, or --imgsz and --batch-size")
    usual = loaded.shapes or ({"images": [1, 3, 0, 0]} if options.image_size else {})
    first = next(iter(loaded.shapes or parameter_names(loaded.module)), "input")
    shapes: dict[str, list[int | str]] = {name or first: list(dims) for name, dims in (options.shapes or usual).items()}
    if not shapes:
        raise UsageError("the source does not say what it takes; give --input-shape NAME:1x3x224x224, or --inputs")
    for dims in shapes.values():
        dims[:1] = [options.batch_size] if options.batch_size else dims[:1]
        if options.image_size and len(dims) == 4:
            dims[2:] = sides = [-(-side // loaded.stride) * loaded.stride for side in options.image_size]
            if tuple(sides) != options.image_size:
                notes.append(f"the size is raised to {sides[0]}x{sides[1]}, a multiple of the stride {loaded.stride}")
        elif options.image_size:
            raise UsageError("--imgsz is for a model that takes images")
        if torch.Size(size for size in dims if isinstance(size, int)).numel() > MOST_GENERATED_ELEMENTS:
            raise UsageError(f"an input of {dims} is beyond the limit of {MOST_GENERATED_ELEMENTS:,} elements")
    return shapes


def _asked_axes(loaded: Loaded, options: ExportOptions, example: examples.Tensors) -> Axes:
    names = list(example)
    axes = dict(zip(names, loaded.axes.values())) if not options.shapes else {}
    for position, (name, dims) in enumerate(options.shapes.items()):
        own = name if name in example or (options.example is not None and name) else names[position]
        labels = {axis: size for axis, size in enumerate(dims) if isinstance(size, str)}
        axes[own] = {axis: label or (f"{own}_{axis}" if axis else "batch") for axis, label in labels.items()}
    axes |= {} if isinstance(options.dynamic, bool) else {name: dict(named) for name, named in options.dynamic.items()}
    for name, named in axes.items():
        if name not in example:
            raise UsageError(f"there is no input '{name}'; the module has {nearest_names(name, names)}")
        if not all(0 <= axis < example[name].ndim for axis in named):
            raise UsageError(f"input '{name}' has {example[name].ndim} axes, counted from 0")
    return {name: named for name, named in axes.items() if named}
