"""The exceptions that callers see."""


class OnnxfitError(Exception):
    """A wrong call or an unreadable input. The message names the cause; the command exits with 2."""


class ModelFileError(OnnxfitError):
    """A file cannot be read as an ONNX model, or the result cannot be written."""


class UsageError(OnnxfitError):
    """An option names something that does not exist, or does not suit the model."""


class UnreadableMedia(UsageError):
    """A picture or a video is damaged, or is none."""
