from collections.abc import Iterable, Mapping
from pathlib import Path

from onnxfit.arguments import PathLike, ShapeLike, names
from onnxfit.backends.statistics import RunResult, measure_run
from onnxfit.backends.subject import Subject
from onnxfit.data.arrays import write_arrays
from onnxfit.data.preprocessing import Preparation
from onnxfit.data.samples import InputsLike, notes_on_unused
from onnxfit.errors import UsageError
from onnxfit.files.atomic import staging_folder
from onnxfit.files.guard import Role, guarded, reserve
from onnxfit.files.read import ModelLike
from onnxfit.pipeline.given_files import protect_inputs
from onnxfit.vision.detector import preparation_for


@guarded
def run(
    model: ModelLike,
    backend: str = "onnxruntime",
    *,
    provider: str = "cpu",
    inputs: InputsLike | None = None,
    input_shapes: Mapping[str, ShapeLike] | None = None,
    images: Preparation | None = None,
    repeat: int = 10,
    validate: bool = False,
    save_inputs: PathLike | None = None,
    save_outputs: PathLike | None = None,
    plugin_libraries: Iterable[PathLike] = (),
) -> RunResult:
    """Run a model on `onnxruntime`, `reference`, `half` or `tensorrt`, or run an engine.

    With `validate`, NaN or infinity makes `ok` false.
    """
    if provider != "cpu" and backend != "onnxruntime":
        raise UsageError(f"--provider is for the onnxruntime backend, and not for {backend}")
    protect_inputs(inputs)
    reserve(Role.SAVED_INPUTS, save_inputs)
    reserve(Role.SAVED_OUTPUTS, save_outputs)
    with staging_folder(None) as folder:
        subject = Subject(
            model, folder / "model", backend=backend, provider=provider, plugin_libraries=names(plugin_libraries)
        )
        runner = subject.runner()
        samples = subject.samples(runner, inputs, input_shapes or {}, preparation_for(subject.source, inputs, images))
        if len(samples) > 1 and (save_inputs or save_outputs):
            raise UsageError(f"a file holds one sample's arrays, and there are {len(samples)} samples")
        result = measure_run(subject, runner, samples, repeat=repeat, validate=validate)
    result.notes.extend(notes_on_unused(inputs))
    for path, arrays in ((save_inputs, samples[0].feeds), (save_outputs, result.outputs[0])):
        if path is not None:
            write_arrays(Path(path), arrays)
    return result
