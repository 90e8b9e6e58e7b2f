"""A FAKE `cuda.bindings.driver`, whose device memory is the host's. It refuses a copy beyond a live block."""

import ctypes

blocks = {}


def cuInit(flags):
    return (0,)


def cuDeviceGetCount():
    return 0, 1


def cuDeviceGet(index):
    return 0, 7


cuDevicePrimaryCtxRetain = cuStreamCreate = cuDeviceGet
cuCtxSetCurrent = cuStreamSynchronize = cuInit


def cuMemAlloc(size):
    block = ctypes.create_string_buffer(size)
    blocks[ctypes.addressof(block)] = block
    return 0, ctypes.addressof(block)


def cuMemFree(address):
    del blocks[address]
    return (0,)


def cuMemcpyHtoD(device, host, size):
    assert size <= len(blocks[device])
    ctypes.memmove(device, host, size)
    return (0,)


def cuMemcpyDtoH(host, device, size):
    assert size <= len(blocks[device])
    ctypes.memmove(host, device, size)
    return (0,)


class Runtime:
    """The FAKE libcudart, as ctypes would call it."""

    def cudaMalloc(self, address, size):
        address.contents.value = cuMemAlloc(size.value)[1]

    def cudaStreamCreate(self, stream):
        stream.contents.value = 7

    def cudaFree(self, address):
        blocks.pop(address.value, None)

    def cudaMemcpy(self, to, start, size, way):
        {1: cuMemcpyHtoD, 2: cuMemcpyDtoH}[way](to.value, start.value, size.value)

    def cudaDeviceSynchronize(self):
        pass
