"""Provides pinned host memory for the copies to and from an NVIDIA GPU.

trtexec keeps its inputs and outputs in pinned (page-locked) memory, which the GPU reads and writes
directly. A copy from ordinary, pageable memory is much slower, so the other runtimes must use
pinned memory too for their latencies to be comparable.
"""

import ctypes
import weakref
from typing import Any, List, Optional, Sequence

import numpy as np

from runners.worker.runtimes.base import Arrays, BackendError

# The driver is on every machine with a GPU, whichever CUDA toolkit a runtime was built with.
DRIVER_LIBRARY = "libcuda.so.1"


class _CudaDriver:
    """Calls CUDA's driver API in GPU 0's primary context, which the runtimes also use."""

    def __init__(self) -> None:
        try:
            self._library = ctypes.CDLL(DRIVER_LIBRARY)
        except OSError as error:
            raise BackendError(f"{DRIVER_LIBRARY} could not be loaded") from error
        device, context = ctypes.c_int(), ctypes.c_void_p()
        self._call("cuInit", 0)
        self._call("cuDeviceGet", ctypes.byref(device), 0)
        self._call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        self._call("cuCtxSetCurrent", context)

    def _call(self, function: str, *arguments: Any) -> None:
        status = getattr(self._library, function)(*arguments)
        if status != 0:
            raise BackendError(f"{function} failed with CUDA error {status}")

    def pinned_copy(self, array: Any) -> Any:
        """Returns a copy of the array in pinned memory, which is freed along with the copy."""
        # TVM returns a plain number for an output that never was on the GPU.
        if not isinstance(array, np.ndarray) or array.size == 0:
            return array
        address = ctypes.c_void_p()
        self._call("cuMemHostAlloc", ctypes.byref(address), ctypes.c_size_t(array.nbytes), 0)
        memory = (ctypes.c_char * array.nbytes).from_address(address.value or 0)
        # At exit the driver may have shut down already, and it frees everything itself.
        weakref.finalize(memory, self._library.cuMemFreeHost, address).atexit = False
        copy = np.frombuffer(memoryview(memory), array.dtype).reshape(array.shape)
        copy[...] = array
        return copy

    def copy_to_host(self, device_address: int, array: Any) -> None:
        """Fills the array from the GPU's memory, and returns once the copy is complete."""
        if array.size:
            self._call(
                "cuMemcpyDtoH_v2",
                ctypes.c_void_p(array.ctypes.data),
                ctypes.c_uint64(device_address),
                ctypes.c_size_t(array.nbytes),
            )


class HostBuffers:
    """This holds the host arrays for the timed calls, which all take the same inputs.

    Calls with other inputs are never timed. They use ordinary arrays, so that a caller can keep the
    outputs of one call while it makes the next.
    """

    def __init__(self, timed_inputs: Arrays, unsupported_reason: Optional[str] = None) -> None:
        self._timed_inputs = self._host_inputs = timed_inputs
        self._first_outputs: Optional[Sequence[Any]] = None
        self._outputs: Optional[List[Any]] = None
        self.pageable_reason = unsupported_reason
        if unsupported_reason is None:
            try:
                self.driver = _CudaDriver()
                self._host_inputs = {
                    name: self.driver.pinned_copy(array) for name, array in timed_inputs.items()
                }
            except BackendError as error:
                self.pageable_reason = str(error)

    @property
    def memory_kind(self) -> str:
        return "pinned" if self.pageable_reason is None else "pageable"

    def notes(self) -> List[str]:
        if self.pageable_reason is None:
            return []
        return [
            f"Pinned memory could not be used: {self.pageable_reason}. The copies to and from the "
            "GPU used pageable memory, which is slower, so this latency is not comparable with "
            "those of other GPU results."
        ]

    def inputs_for(self, inputs: Arrays) -> Arrays:
        """Returns the arrays that a call with these inputs should copy to the GPU."""
        return self._host_inputs if inputs is self._timed_inputs else inputs

    def remember_outputs(self, inputs: Arrays, outputs: Sequence[Any]) -> None:
        """Learns the outputs' shapes and types, which only a call can tell for some models."""
        if inputs is self._timed_inputs and self.pageable_reason is None:
            self._first_outputs = outputs

    def outputs_for(self, inputs: Arrays) -> Optional[List[Any]]:
        """Returns the pinned arrays that a call should fill, or None if it should make its own.

        They are allocated in the second call, which is always a warm-up and is never reported.
        """
        if inputs is not self._timed_inputs or self._first_outputs is None:
            return None
        if self._outputs is None:
            try:
                self._outputs = [self.driver.pinned_copy(each) for each in self._first_outputs]
            except BackendError as error:
                # The result already says `pinned`, so carrying on would mislabel its timings.
                raise BackendError(
                    f"There is not enough pinned memory for the outputs ({error}). "
                    "Try a smaller batch."
                ) from error
        return self._outputs
