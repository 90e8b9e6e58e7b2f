"""Which of a model's classes each class of a data set is. Where two readings are possible, it asks."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from onnxfit.data.datasets.dataset import Classes, Numbering, some_of
from onnxfit.errors import UsageError
from onnxfit.vision.known_classes import SYNONYMS, usual_names

_WORDNET_ID = re.compile(r"n\d{8}\b")
_ADVICE = "give --labels with a name for each of the model's classes, in its order and spelled as in the data set"


class ClassMap(NamedTuple):
    to_model: dict[int, int]  # For each class that has a label.
    basis: str
    warning: str = ""


def match_classes(data: Classes, count: int | None, names: list[str] | None) -> ClassMap:
    """`count` and `names` are the model's, where it says them."""
    own = dict(enumerate(names or ()))
    count = len(own) or count
    if _say_something(own) and data.names:
        if _is_same_list(data, own):
            return ClassMap(_by_position(data), "by name")
        if (found := _by_name(data, own)) is not None:
            return ClassMap(found, "by name")
        needs_id_table = _are_wordnet_ids(data.names) and not _are_wordnet_ids(own) and usual_names(count)
        has_numbers_as_names = all(name.isdecimal() for name in own.values())
        if (_say_something(data.names) or has_numbers_as_names) and not needs_id_table:
            return _despite_names(data, own)
    if data.numbering is Numbering.INDEX and not _say_something(data.names):
        return _by_number(data, count)
    return _for_unnamed_model(data, count)


def _key(name: str) -> str:
    plain = re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())  # macOS stores accents apart.
    return re.sub(r"^0+(?=\d+$)", "", SYNONYMS.get(plain, plain))


def _say_something(names: Mapping[int, str]) -> bool:
    """Tools fill in `class0` or `0`, and `item` for a single class."""
    return any(_key(name).removeprefix("class").lstrip("0") not in (str(n or ""), "item") for n, name in names.items())


def _are_wordnet_ids(names: Mapping[int, str]) -> bool:
    return all(map(_WORDNET_ID.match, names.values()))


def _is_same_list(data: Classes, own: Mapping[int, str]) -> bool:
    """Then even a name that stands twice is clear."""
    return list(map(_key, data.names.values())) == list(map(_key, own.values()))


def _candidates(data: Classes, own: Mapping[int, str]) -> dict[int, list[int]]:
    """A whole name goes before a part of one such as `n01440764 tench, Tinca tinca`."""
    whole, parts = defaultdict(list), defaultdict(list)
    for index, name in own.items():
        whole[_key(name)].append(index)
        for part in {_key(part) for part in _WORDNET_ID.sub(r"\g<0>,", name).split(",")}:
            parts[part].append(index)
    keys = {number: _key(data.names[number]) for number in sorted(data.used)}
    return {number: whole[key] or parts[key] for number, key in keys.items()}


def _by_name(data: Classes, own: Mapping[int, str]) -> dict[int, int] | None:
    found = {number: indices[0] for number, indices in _candidates(data, own).items() if len(indices) == 1}
    return found if len(set(found.values())) == len(data.used) else None


def _by_position(data: Classes) -> dict[int, int]:
    return {number: position for position, number in enumerate(data.names) if number in data.used}


def _despite_names(data: Classes, own: Mapping[int, str]) -> ClassMap:
    """A few classes may have been renamed, if most stand in the same place and none has moved."""
    pairs = [(a, b) for a, b in zip(data.names.values(), own.values()) if _key(a) != _key(b)]
    has_moved = {_key(a) for a, _ in pairs} & set(map(_key, own.values()))
    if len(data.names) == len(own) and not has_moved and 2 * len(pairs) < len(own):
        renamed = some_of([f"'{label}' is taken to be its '{name}'" for label, name in pairs])
        return ClassMap(_by_position(data), "by position", f"the data set's {renamed}")
    candidates = _candidates(data, own)
    if unknown := [f"'{data.names[number]}'" for number, indices in candidates.items() if not indices]:
        raise UsageError(
            f"it has no class {some_of(unknown)}; its classes are {some_of(list(own.values()))}. If they are only "
            f"named otherwise, {_ADVICE}. To score only some classes, give --classes"
        )
    firsts = [indices[0] for indices in candidates.values()]
    unclear = [data.names[n] for n, indices in candidates.items() if len(indices) > 1 or firsts.count(indices[0]) > 1]
    raise UsageError(f"these names stand for more than one class: {some_of(unclear)}; {_ADVICE}")


def _by_number(data: Classes, count: int | None) -> ClassMap:
    last = max(data.used, default=0)
    if count is not None and last >= count:
        raise UsageError(f"its classes are 0 to {count - 1}, and {data.used[last]} is of class {last}")
    if None not in (count, data.count) and count != data.count:
        raise UsageError(f"it has {count} classes, the data set has {data.count}, and no names tell which are which")
    if count in (90, 91) and data.count is None and not data.names and last < 80:
        raise UsageError(
            f"its {count} classes may be COCO's category ids, which labels from 0 to 79 are not; give a YAML with the "
            "data set's names as --data"
        )
    return ClassMap({number: number for number in data.used}, "by number")


def _for_unnamed_model(data: Classes, count: int | None) -> ClassMap:
    readings, usual = [], usual_names(count)
    if usual and (found := _by_name(data, dict(enumerate(usual[1])))) is not None:
        readings.append(ClassMap(found, f"in {usual[0]}'s usual order, which is assumed"))
    order = "the folders' alphabetical order" if data.numbering is Numbering.SORTED else "the data set's order"
    # ImageNet's order is that of its WordNet ids, so folders with English names sort wrongly.
    is_misleading = data.numbering is Numbering.SORTED and usual is not None and usual[0] == "ImageNet"
    if count in (None, len(data.names)) and not is_misleading:
        readings.append(ClassMap(_by_position(data), f"in {order}, which is assumed"))
    if data.numbering is Numbering.ID and count == len(data.names) - 1 and next(iter(data.names)) not in data.used:
        shifted = {number: position - 1 for number, position in _by_position(data).items()}
        readings.append(ClassMap(shifted, f"in {order} without its unused first category, which is assumed"))
    if not readings:
        raise UsageError(f"nothing says which of its {count} classes are the data set's {len(data.names)}; {_ADVICE}")
    if any(reading.to_model != readings[0].to_model for reading in readings):
        either = " or ".join(reading.basis.partition(",")[0] for reading in readings)
        raise UsageError(f"it does not name its classes, which may be {either}; {_ADVICE}")
    return readings[0]
