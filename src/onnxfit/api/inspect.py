from onnxfit.files.read import ModelLike, open_model
from onnxfit.pipeline.inspect import inspect_engine, inspect_model
from onnxfit.pipeline.results import InspectResult
from onnxfit.runtimes.engine_file import engine_path


def inspect(model: ModelLike) -> InspectResult:
    """Describe a model as its file declares it. It need not be valid, and its weights are not read.

    An engine is described from the record that `build` wrote beside it.
    """
    engine = engine_path(model)
    return inspect_engine(engine) if engine else inspect_model(open_model(model))
