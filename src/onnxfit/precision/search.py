"""Widens the set of nodes that are spared until a tolerance holds, in a few dozen trials."""

from collections.abc import Callable, Sequence

_SMALLEST_SHARE = 64  # Runs shorter than this share of the model are not told apart.
_MOST_PRUNING_TRIALS = 8


def smallest_remedy(nodes: Sequence[str], cheap: set[str], holds: Callable[[set[str]], bool]) -> set[str]:
    """A small subset of `nodes`, which are in order, that makes `holds` true. All of them is the last resort.

    The `cheap` ones, which hold no weights and do little arithmetic, are tried by themselves first.
    """
    if cheap and len(cheap) < len(nodes) and holds(cheap):
        nodes = [node for node in nodes if node in cheap]
    grain = max(len(nodes) // _SMALLEST_SHARE, 1)
    end = _bisect(len(nodes), grain, lambda count: holds(set(nodes[:count])))
    start = end - _bisect(end, grain, lambda count: holds(set(nodes[end - count : end])))
    chosen = set(nodes[start:end])
    # Both ends are needed now. Parts of the middle may not be.
    width = -(-(end - start) // _MOST_PRUNING_TRIALS)
    for first in range(start + width, end - width, width) if width else ():
        if holds(fewer := chosen - set(nodes[first : first + width])):
            chosen = fewer
    return chosen


def fewest_of_ranked(units: Sequence[set[str]], holds: Callable[[set[str]], bool]) -> set[str]:
    """The shortest run from the first unit that makes `holds` true, less those of its last that it can do without."""
    chosen = list(units[: _bisect(len(units), 1, lambda count: holds(set().union(*units[:count])))])
    for unit in chosen[-2::-1][:_MOST_PRUNING_TRIALS] if len(chosen) < len(units) else ():
        if holds(set().union(*chosen) - unit):
            chosen.remove(unit)
    return set().union(*chosen)


def _bisect(enough: int, grain: int, holds: Callable[[int], bool]) -> int:
    too_few = 0
    while enough - too_few > grain:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if holds(middle) else (middle, enough)
    return enough
