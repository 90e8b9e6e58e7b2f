"""Serves a model to Netron."""

import logging
import re
import webbrowser
from contextlib import ExitStack
from dataclasses import dataclass, field

from typing_extensions import Self

from onnxfit.documents import Document
from onnxfit.errors import UsageError
from onnxfit.extras import optional
from onnxfit.files.atomic import staging_folder
from onnxfit.files.read import Source
from onnxfit.files.write import write_model

_LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class ViewResult(Document):
    """The model is served until `close`, or the end of a `with` block."""

    ok: bool
    url: str
    _resources: ExitStack = field(repr=False)

    def close(self) -> None:
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def serve(source: Source, port: int, browse: bool) -> ViewResult:
    netron = optional("netron", "view")
    if not 0 <= port < 1 << 16:
        raise UsageError("--port has to be from 0 to 65535")
    logging.getLogger("netron").setLevel(logging.WARNING)
    with ExitStack() as resources:
        # Netron serves the whole folder of its file, and puts the file's name into its page as it is.
        name = re.sub(r"[^A-Za-z0-9_-]+", "_", source.path.stem if source.path else "model")
        copy = write_model(
            source.skeleton, source.store, resources.enter_context(staging_folder(None)) / f"{name}.onnx"
        )
        try:
            address = netron.start(str(copy.path), (_LOOPBACK, port), browse=False)
        except OSError as error:
            raise UsageError(f"cannot listen on port {port}: {error.strerror}") from error
        resources.callback(netron.stop, address)
        url = f"http://{address[0]}:{address[1]}"
        if browse:
            webbrowser.open(url)
        return ViewResult(True, url, resources.pop_all())
