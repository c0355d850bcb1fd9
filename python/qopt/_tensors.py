"""Arrays as DLTensors, and new arrays for results. torch is used only if it is already loaded."""

import ctypes
import functools
import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from qopt._errors import InvalidArgumentError, UnsupportedError
from qopt._native import DLDataType, DLManagedTensorVersioned, DLTensor, runtime

# Each format's name in NumPy, ml_dtypes and torch, which agree.
DTYPE_NAMES = {
    "bool": "bool",
    "i4": "int4",
    "u4": "uint4",
    "i8": "int8",
    "u8": "uint8",
    "i16": "int16",
    "u16": "uint16",
    "i32": "int32",
    "i64": "int64",
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "e4m3fnuz": "float8_e4m3fnuz",
    "e5m2fnuz": "float8_e5m2fnuz",
    "e2m3": "float6_e2m3fn",
    "e3m2": "float6_e3m2fn",
    "e2m1": "float4_e2m1fn",
    "e8m0": "float8_e8m0fnu",
}
# torch's pairs of FP4 codes can only be viewed and copied, so they pass as the bytes that they are.
_FORMATS = {name: key for key, name in DTYPE_NAMES.items()} | {"float4_e2m1fn_x2": "u8"}
_CPU = 1
_READ_ONLY, _COPIED, _PADDED = 1, 2, 4  # DLPack's flags.


class Borrowed(NamedTuple):
    tensor: DLTensor
    owner: object
    """What keeps the elements alive."""
    is_writable: bool = True


def is_torch(array: object) -> bool:
    return "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor)


@functools.cache
def _dlpack_type(dtype: object) -> DLDataType:
    name = _FORMATS.get(str(dtype).removeprefix("torch."))
    if name is None:
        raise InvalidArgumentError(f"qopt has no format for the dtype {dtype}")
    number = runtime().qopt_format_from_name(name.encode())
    return DLDataType.from_buffer_copy(runtime().qopt_format_to_dlpack(number))


def _describe(
    address: int, dtype: object, shape: Sequence[int], strides: Sequence[int] | None
) -> DLTensor:
    axes = ctypes.c_int64 * len(shape)
    steps = None if strides is None else axes(*strides)
    return DLTensor(address, _CPU, 0, len(shape), _dlpack_type(dtype), axes(*shape), steps)


# A decoder passes the same cache tensors for every token.
_describe_again = functools.lru_cache(maxsize=1024)(_describe)


def describe_dense(tensor: Any, device_type: int, device_id: int) -> DLTensor:
    """A contiguous torch tensor on any device."""
    if hasattr(tensor, "__tensor_flatten__") or _dlpack_type(tensor.dtype).bits == 4:
        raise InvalidArgumentError("a tensor on a GPU must be a plain one, of whole bytes")
    description = _describe(tensor.data_ptr(), tensor.dtype, tensor.shape, None)
    description.device_type, description.device_id = device_type, device_id
    return description


def _pack(codes: npt.NDArray[np.uint8], dtype: object) -> Borrowed:
    """NumPy and torch give each 4-bit element a byte; qopt packs two into one."""
    even = np.append(codes & 15, np.zeros(codes.size % 2, np.uint8))
    packed = even[::2] | even[1::2] << 4
    return Borrowed(_describe(packed.ctypes.data, dtype, codes.shape, None), packed, False)


def _borrow_torch(tensor: Any) -> Borrowed:
    torch = sys.modules["torch"]
    if not tensor.is_cpu or tensor.layout != torch.strided or hasattr(tensor, "__tensor_flatten__"):
        raise InvalidArgumentError(
            "a tensor must be a plain strided one, in CPU memory unless `gpu` is set"
        )
    if _dlpack_type(tensor.dtype).bits == 4:
        return _pack(tensor.view(torch.uint8).numpy(), tensor.dtype)
    plain = tensor.resolve_neg()
    description = _describe_again(plain.data_ptr(), plain.dtype, plain.shape, plain.stride())
    return Borrowed(description, plain, plain is tensor)


def _borrow_numpy(array: npt.NDArray[Any]) -> Borrowed:
    if _dlpack_type(array.dtype).bits == 4:
        return _pack(array.view(np.uint8), array.dtype)
    if any(stride % array.itemsize for stride in array.strides):
        return _borrow_numpy(array.copy())._replace(is_writable=False)
    strides = [stride // array.itemsize for stride in array.strides]
    description = _describe(array.ctypes.data, array.dtype, array.shape, strides)
    return Borrowed(description, array, array.flags.writeable)


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


_is_capsule = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)


def _borrow_dlpack(array: Any) -> Borrowed:
    """The capsule stays unconsumed, so it releases the elements itself."""
    try:
        capsule = array.__dlpack__(max_version=(1, 1))  # Only DLPack 1 can say "read-only".
    except TypeError:
        capsule = array.__dlpack__()
    if _is_capsule(capsule, b"dltensor"):
        return Borrowed(DLTensor.from_address(_capsule_pointer(capsule, b"dltensor")), capsule)
    managed = DLManagedTensorVersioned.from_address(
        _capsule_pointer(capsule, b"dltensor_versioned")
    )
    if managed.major != 1:
        raise UnsupportedError(f"qopt reads DLPack 1, but the array has version {managed.major}")
    if managed.flags & _PADDED and managed.tensor.dtype.bits == 4:
        raise UnsupportedError("4-bit elements that come through DLPack must be packed")
    return Borrowed(managed.tensor, capsule, not managed.flags & (_READ_ONLY | _COPIED))


def borrow(array: Any) -> Borrowed:
    if isinstance(array, np.ndarray | np.generic):
        return _borrow_numpy(np.asarray(array))
    if is_torch(array):
        return _borrow_torch(array)
    if not hasattr(array, "__dlpack__"):
        raise InvalidArgumentError(f"expected an array or a tensor, got {type(array).__name__}")
    return _borrow_dlpack(array)


def _numpy_dtype(name: str) -> np.dtype[Any]:
    if hasattr(np, name):
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise UnsupportedError(f"NumPy needs the package ml_dtypes to hold {name}") from None
    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype


class Result:
    """Room for one result, as a torch tensor or a NumPy array."""

    def __init__(self, format_name: str, shape: Sequence[int], as_torch: bool) -> None:
        name = DTYPE_NAMES[format_name]
        self._is_packed = _dlpack_type(name).bits == 4
        if not as_torch:
            self._array = np.empty(shape, _numpy_dtype(name))
            self.tensor = _describe(self._array.ctypes.data, name, shape, None)
            return
        torch = sys.modules["torch"]
        if self._is_packed or not hasattr(torch, name):
            raise UnsupportedError(f"torch cannot hold a result in {name}; pass NumPy arrays")
        self._array = torch.empty(shape, dtype=getattr(torch, name), device="cpu")
        self.tensor = _borrow_torch(self._array).tensor

    def value(self) -> Any:
        """The array, once the call has filled it."""
        if not self._is_packed:
            return self._array
        count = math.prod(self._array.shape)
        packed = self._array.reshape(-1).view(np.uint8)[: (count + 1) // 2]
        codes = np.stack([packed & 15, packed >> 4], axis=-1).reshape(-1)[:count]
        return codes.view(self._array.dtype).reshape(self._array.shape)
