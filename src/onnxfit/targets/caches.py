"""Which releases read a calibration cache, and the number that its first line has to give."""

from onnxfit.targets.releases import Target
from onnxfit.targets.tables import table


def reads_caches(target: Target) -> bool:
    last = table()["calibration_cache"]["last_major"]
    return all(member.version and member.version[0] <= last for member in target.members if member.is_tensorrt)


def cache_version(target: Target) -> int | None:
    """None unless the target is one release."""
    if target.version is None or len(target.lines) > 1:
        return None
    facts, (major, minor) = table()["calibration_cache"], target.version
    usual = facts["jetpack_patches"].get(
        target.jetpack and target.jetpack.version, facts["patches"].get(target.tensorrt)
    )
    patch = (usual or 0) if target.patch is None else target.patch
    return major * (10000 if major >= 10 else 1000) + minor * 100 + patch
