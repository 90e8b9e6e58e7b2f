"""How a comparison came out."""

from enum import StrEnum

NOT_ASKED = "--no-verify was given"  # The reason that goes with `SKIPPED`.


class Status(StrEnum):
    """From the best to the worst."""

    VERIFIED = "verified"
    INCONCLUSIVE = "inconclusive"  # It ran, and proved nothing either way.
    SKIPPED = "skipped"
    UNVERIFIED = "unverified"  # It could not be run.
    MISMATCH = "mismatch"  # So is a result that cannot load or run.


def is_acceptable(status: str, strict: bool) -> bool:
    return status == Status.VERIFIED if strict else status != Status.MISMATCH
