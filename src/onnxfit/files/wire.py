"""Just enough of the protobuf wire format to swap the `raw_data` of tensors without parsing a model."""

import io
import math
from collections.abc import Callable
from typing import IO

from onnxfit.graph.weight_store import Span

Piece = bytes | Span

# For each message, the fields that can lead to a tensor.
_CHILDREN = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph"},
    "tensor": {9: "raw_data"},
}
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_DEEPEST = 100  # Protobuf's own limit.


class WireError(Exception):
    """The bytes are not a protobuf message."""


class Truncated(WireError):
    """A field runs past the end of its message."""


class TooDeep(WireError):
    """Messages are nested beyond what protobuf reads."""


class TooManyNodes(WireError):
    """Parsing them all would take the memory that the limit is there to save."""


def length_of(pieces: list[Piece]) -> int:
    return sum(piece.length if isinstance(piece, Span) else len(piece) for piece in pieces)


def splice(
    stream: IO[bytes],
    wanted: Callable[[int, int], bool],
    swap: Callable[[int, int], Piece],
    most_nodes: float = math.inf,
) -> list[Piece]:
    """The model in `stream`, with `swap(offset, length)` in place of some `raw_data`.

    A field is entered only if `wanted(offset, length)`, so most of the model is copied unseen.
    """

    def message(kind: str, start: int, end: int, depth: int) -> list[Piece]:
        if depth > _DEEPEST:
            raise TooDeep
        pieces: list[Piece] = []
        copied, position, nodes = start, start, 0
        while position < end:
            stream.seek(position)
            head = stream.read(20)
            tag, tag_length = _varint(head, 0)
            header, length = _extent(tag, head, tag_length)
            body = position + header
            if body + length > end:
                raise Truncated
            child = _CHILDREN[kind].get(tag >> 3) if tag & 7 == _DELIMITED else None
            if child == "node" and (nodes := nodes + 1) > most_nodes:
                raise TooManyNodes
            if child and wanted(body, length):
                inner = [swap(body, length)] if child == "raw_data" else message(child, body, body + length, depth + 1)
                stream.seek(copied)
                pieces += [stream.read(position + tag_length - copied), _encode_varint(length_of(inner)), *inner]
                copied = body + length
            position = body + length
        stream.seek(copied)
        return [*pieces, stream.read(end - copied)]

    return message("model", 0, stream.seek(0, io.SEEK_END), 0)


def is_too_deep(data: bytes) -> bool:
    """Protobuf's own error does not say."""
    try:
        splice(io.BytesIO(data), lambda *_: True, lambda *_: b"")
    except WireError as error:
        return isinstance(error, TooDeep)
    return False


def _extent(tag: int, head: bytes, position: int) -> tuple[int, int]:
    """The lengths of a field's header and of its body."""
    wire_type = tag & 7
    if tag < 8 or wire_type not in (_VARINT, _FIXED64, _DELIMITED, _FIXED32):
        raise WireError("unknown field tag")
    if wire_type in (_FIXED64, _FIXED32):
        return position, 8 if wire_type == _FIXED64 else 4
    number, position = _varint(head, position)
    return position, number if wire_type == _DELIMITED else 0


def _varint(data: bytes, position: int) -> tuple[int, int]:
    number = 0
    for index, byte in enumerate(data[position : position + 10]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, position + index + 1
    raise Truncated if len(data) < position + 10 else WireError("endless number")


def _encode_varint(number: int) -> bytes:
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])
