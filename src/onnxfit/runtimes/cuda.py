"""GPU memory through CUDA's driver. It has never run on hardware, only against a fake."""

import weakref
from typing import Any

from onnxfit.errors import UsageError
from onnxfit.extras import optional
from onnxfit.graph.dtypes import Array
from onnxfit.runtimes.base import RunFailure

NO_GPU = "running a TensorRT engine needs an NVIDIA GPU, and none was found"


class Gpu:
    """The first GPU, in the context that TensorRT shares."""

    def __init__(self) -> None:
        self._driver = _driver()
        self._call("cuCtxSetCurrent", self._call("cuDevicePrimaryCtxRetain", self._call("cuDeviceGet", 0)))
        self.stream = int(self._call("cuStreamCreate", 0))
        self._blocks: dict[str, tuple[int, int]] = {}
        weakref.finalize(self, _free, self._driver, self._blocks)

    def block(self, name: str, size: int) -> int:
        """The address of memory that is kept under a name, and grows when it has to."""
        address, room = self._blocks.get(name, (0, -1))
        if size > room:
            if self._blocks.pop(name, None):
                self._call("cuMemFree", address)
            address = int(self._call("cuMemAlloc", max(size, 1)))  # TensorRT wants an address for an empty tensor.
            self._blocks[name] = address, size
        return address

    def upload(self, name: str, array: Array) -> int:
        address = self.block(name, array.nbytes)
        if array.size:
            self._call("cuMemcpyHtoD", address, array.ctypes.data, array.nbytes)
        return address

    def download(self, address: int, array: Array) -> None:
        if array.size:
            self._call("cuMemcpyDtoH", array.ctypes.data, address, array.nbytes)

    def wait(self) -> None:
        self._call("cuStreamSynchronize", self.stream)

    def _call(self, function: str, *arguments: object) -> Any:
        status, *results = getattr(self._driver, function)(*arguments)
        if int(status):
            raise RunFailure(f"{function} failed with {getattr(status, 'name', status)}")
        return results[0] if results else None


def _driver() -> Any:
    try:
        driver = optional("cuda.bindings.driver", "gpu")
    except UsageError as missing:
        raise UsageError(f"running a TensorRT engine needs an NVIDIA GPU and cuda-bindings; {missing}") from missing
    try:
        starts = not int(driver.cuInit(0)[0]) and driver.cuDeviceGetCount()[1] > 0
    except Exception as error:  # With no driver library, each release raises something else.
        raise UsageError(NO_GPU) from error
    if not starts:
        raise UsageError(NO_GPU)
    return driver


def _free(driver: Any, blocks: dict[str, tuple[int, int]]) -> None:
    for address, _ in blocks.values():
        driver.cuMemFree(address)
