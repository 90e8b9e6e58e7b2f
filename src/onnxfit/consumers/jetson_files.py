"""The label and colour files of jetson-inference, and the commands that start it."""

from onnxfit.detectors.drawing import colour_of

_LONGEST_LABEL = 500
_CLASSES = {"detectnet": "detectNet", "imagenet": "imageNet", "segnet": "segNet"}


def labels_file(names: list[str]) -> bytes:
    return b"".join(_label(name) + b"\n" for name in names)


def _label(name: str) -> bytes:
    label = name.encode()[:_LONGEST_LABEL].decode(errors="ignore").encode()
    # Such a line would be split as a WordNet id and a name.
    is_misread = label.startswith(b"n") and label[9:10] == b" " and not label[1:9].isdigit()
    return label[:9] + b"_" + label[10:] if is_misread else label


def colours_file(classes: int) -> bytes:
    return "".join(
        "{} {} {}\n".format(*(colour_of(index) if index else (0, 0, 0))) for index in range(classes)
    ).encode()


def launch_commands(program: str, extra: list[str]) -> list[str]:
    """For the shell and for Python, from inside the folder. `argv` works in every release of the bindings."""
    flags = ["--model=model.onnx", "--labels=labels.txt", *extra]
    return [f"{program} {' '.join(flags)} csi://0", f"net = jetson.inference.{_CLASSES[program]}(argv={flags})"]
