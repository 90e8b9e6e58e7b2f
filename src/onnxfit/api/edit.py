from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from onnxfit.arguments import PathLike, ShapeLike, names, optional_path
from onnxfit.data.samples import InputsLike
from onnxfit.files.guard import Role, guarded, reserve
from onnxfit.files.read import ModelLike, open_protected
from onnxfit.pipeline.edit import edit_model
from onnxfit.pipeline.given_files import protect_inputs
from onnxfit.pipeline.options import FitOptions
from onnxfit.pipeline.results import FixResult
from onnxfit.progress import Progress, quiet
from onnxfit.surgery.images import image_feeding
from onnxfit.surgery.steps import Cut, Edits, Interface


@guarded
def edit(
    model: ModelLike,
    output: PathLike | None = None,
    *,
    inputs: Iterable[str] = (),
    outputs: Iterable[str] = (),
    add_inputs: Iterable[str] = (),
    add_outputs: Iterable[str] = (),
    drop_inputs: Iterable[str] = (),
    drop_outputs: Iterable[str] = (),
    set_inputs: Mapping[str, Any] | None = None,
    input_shapes: Mapping[str, ShapeLike] | None = None,
    dynamic_batch: bool = False,
    input_types: Mapping[str, str] | None = None,
    output_types: Mapping[str, str] | None = None,
    nhwc: bool = False,
    uint8: bool = False,
    bgr: bool = False,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    rename: Mapping[str, str] | None = None,
    metadata: Mapping[str, str] | None = None,
    drop_metadata: Iterable[str] = (),
    strip_metadata: bool = False,
    external_data: bool | None = None,
    samples: InputsLike | None = None,
    verify: bool = True,
    strict: bool = False,
    progress: Progress = quiet,
) -> FixResult:
    """Edit a model, in the order of these arguments, and check it against the original. `remarks` lists the edits.

    `inputs` and `outputs` are tensors to cut at, as `NAME`, `NAME:TYPE` or `NAME:SHAPE:TYPE`. Every name is the
    original's. `samples` are inputs of the original if the model is cut, and otherwise of the result.
    """
    edits = Edits(
        cut=Cut(
            set_inputs=set_inputs or {},
            inputs=names(inputs),
            outputs=names(outputs),
            add_inputs=names(add_inputs),
            add_outputs=names(add_outputs),
            drop_inputs=names(drop_inputs),
            drop_outputs=names(drop_outputs),
        ),
        interface=Interface(
            shapes=input_shapes or {},
            dynamic_batch=dynamic_batch,
            input_types=input_types or {},
            output_types=output_types or {},
            image=image_feeding(nhwc, uint8, bgr, mean, std),
            names=rename or {},
        ),
        metadata=metadata or {},
        drop_metadata=names(drop_metadata),
        strip_metadata=strip_metadata,
        external_data=external_data,
    )
    source, options = open_protected(model), FitOptions(inputs=samples, verify=verify, strict=strict, progress=progress)
    protect_inputs(samples)
    reserve(Role.MODEL, output)
    return edit_model(source, edits, options, optional_path(output))
