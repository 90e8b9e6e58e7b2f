"""Whether a mean and a standard deviation are for pixels of 0 to 255, or of 0 to 1 as torchvision states them."""

import math
from collections.abc import Sequence

from onnxfit.errors import UsageError

Numbers = Sequence[float] | None


def is_for_unit_pixels(mean: Numbers, std: Numbers) -> bool:
    return _is_unit_mean(mean) or _is_unit_std(std)


def require_byte_units(mean: Numbers, std: Numbers) -> None:
    """For numbers that will be applied to pixels of 0 to 255. Both sides of a check would share the mistake."""
    doubts = []
    if mean is not None and _is_unit_mean(mean):
        doubts.append(f"--mean {_scaled(mean)}")
    if std is not None and _is_unit_std(std):
        doubts.append(f"--std {_scaled(std)}")
    if doubts:
        factor = ". If --std is a factor such as 1/255, give its inverse" if _is_unit_std(std) else ""
        raise UsageError(
            "--mean and --std apply to pixels of 0 to 255, and these look like 0 to 1; "
            f"multiply them by 255: {' '.join(doubts)}{factor}"
        )
    if mean is not None and any(255 < number < math.inf for number in mean):
        raise UsageError("--mean applies to pixels of 0 to 255, and is above 255")


def require_one_unit(mean: Numbers, std: Numbers) -> None:
    """For an input that may be fed in either unit. A std of 1 divides by nothing, and so suits both."""
    if mean is None or std is None:
        return
    if (_is_unit_mean(mean) and min(std, default=0) > 1) or (_is_unit_std(std) and max(mean, default=0) > 1):
        raise UsageError("of --mean and --std, one is for pixels of 0 to 1 and the other for 0 to 255; use one unit")


def _is_unit_mean(mean: Numbers) -> bool:
    return mean is not None and any(mean) and all(0 <= number < 1 for number in mean)


def _is_unit_std(std: Numbers) -> bool:
    return std is not None and any(0 < number < 1 for number in std)


def _scaled(numbers: Sequence[float]) -> str:
    return ",".join(f"{number * 255 if number < 1 else number:g}" for number in numbers)
