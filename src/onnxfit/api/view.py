from onnxfit.files.read import ModelLike, open_model
from onnxfit.report.viewer import ViewResult, serve


def view(model: ModelLike, *, port: int = 0, browse: bool = True) -> ViewResult:
    """Serve a model to this machine alone, on `port` or a free one, and open it in a browser."""
    return serve(open_model(model), port, browse)
