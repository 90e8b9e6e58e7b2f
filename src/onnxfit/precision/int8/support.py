"""Which targets gain from 8 bits."""

from onnxfit.errors import UsageError
from onnxfit.targets.boards import Device, boards
from onnxfit.targets.releases import Target


def devices_of(target: Target) -> set[Device]:
    """The chips that the target's name leaves. Empty if it names no Jetson."""
    if target.device:
        return {target.device}
    jetpacks = {line.jetpack for line in target.lines}
    return {board.device for board in boards().values() if jetpacks & set(board.jetpacks)}


def require_tensorrt(target: Target, flag: str) -> None:
    if not target.is_tensorrt:
        raise UsageError(f"{flag} places and simulates its scales as TensorRT does, so it needs a TensorRT target")


def require_fast_int8(target: Target) -> None:
    if target.board and "int8" not in target.board.device.precisions:
        raise UsageError(
            f"{target.board.name} has no fast INT8, so it would gain nothing and lose accuracy; use --fp16"
        )


def notes_on_boards(target: Target) -> list[str]:
    slow = {device for device in devices_of(target) if "int8" not in device.precisions}
    names = ", ".join(name for name, board in boards().items() if board.device in slow)
    return [f"{names} have no fast INT8, and gain nothing from it; use --fp16 there"] if slow else []
