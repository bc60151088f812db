"""From the written-down calls that would make a tensor to a NumPy array."""

from __future__ import annotations

import math
import zipfile
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from rcnn_deploy.core.pickles import Call, Reference, UnreadableError
from rcnn_deploy.core.spec import MAX_PARAMETERS

# NumPy has no bfloat16, so its bits travel under a type that no weights have.
BFLOAT16 = np.dtype([("bfloat16", "<u2")])
STORAGE_TYPES: dict[str, np.dtype[Any]] = {
    "torch.BFloat16Storage": BFLOAT16,
    "torch.HalfStorage": np.dtype("<f2"),
    "torch.FloatStorage": np.dtype("<f4"),
    "torch.DoubleStorage": np.dtype("<f8"),
    "torch.BoolStorage": np.dtype("?"),
    "torch.ByteStorage": np.dtype("u1"),
    "torch.CharStorage": np.dtype("i1"),
    "torch.ShortStorage": np.dtype("<i2"),
    "torch.IntStorage": np.dtype("<i4"),
    "torch.LongStorage": np.dtype("<i8"),
}
_NUMPY_TYPES = ("f2", "f4", "f8", "b1", "u1", "i1", "i2", "i4", "i8")
_TENSOR_MAKERS = ("torch._utils._rebuild_", "torch._tensor._rebuild_")
_ARRAY_MAKERS = ("multiarray._reconstruct", "numeric._frombuffer")
# What following a damaged pickle or archive trips over.
DAMAGE: tuple[type[Exception], ...] = (
    *(ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RuntimeError),
    *(EOFError, zipfile.BadZipFile, zlib.error),
)
# From the pickle's stand-in for a storage to its values.
Storages = Callable[[Any], np.ndarray]


class Budget:
    """Views and compression let a small file stand for any number of bytes."""

    def __init__(self, file_size: int) -> None:
        self._bytes_left = 8 * file_size + 2**20
        self._values_left = MAX_PARAMETERS

    def spend(self, size: int, values: int = 0) -> None:
        self._bytes_left -= size
        self._values_left -= values
        if self._values_left < 0:
            raise UnreadableError(f"holds more than the limit of {MAX_PARAMETERS:,} values.")
        if self._bytes_left < 0:
            raise UnreadableError(
                "unpacks to many times its own size, which trained weights don't. "
                "Save them again with torch.save."
            )


def is_tensor(value: Any) -> bool:
    return isinstance(value, Call) and (
        value.name.startswith(_TENSOR_MAKERS) or value.name.endswith(_ARRAY_MAKERS)
    )


def identity(tensor: Any) -> object:
    """Equal for two of one file's tensors only if they start at the same stored value."""
    if is_tensor(tensor) and "_rebuild_parameter" in tensor.name:
        tensor = tensor.args[0]
    match tensor:
        case Call(args=(Reference(id=(_, _, str(storage), *_)), int(offset), *_)):
            return storage, offset
    return id(tensor)


def unsupported(what: str) -> UnreadableError:
    return UnreadableError(
        f"holds {what[:120]}, which is not a plain tensor of float32, float16 or bfloat16. "
        "Save the model's state dict before it is quantised, pruned or sharded."
    )


def view(tensor: Call, storages: Storages) -> np.ndarray:
    """The values as the file has them, not yet copied."""
    if tensor.name.endswith((*_ARRAY_MAKERS, "multiarray.scalar")):
        return _numpy_view(tensor)
    match tensor.name.rpartition("._rebuild_")[2]:
        case "parameter" | "parameter_with_state":
            return view(tensor.args[0], storages)
        case "from_type_v2":  # a tensor with attributes of its own
            return view(Call(tensor.args[0].name, tensor.args[2]), storages)
        # A seventh argument marks values that are still to be negated or conjugated.
        case "tensor" | "tensor_v2" if not any(tensor.args[6:]):
            storage, offset, shape, strides = tensor.args[:4]
            values = storages(storage)
            offset, *strides = (n * values.itemsize for n in _counts((offset, *strides)))
            if not math.prod(_counts(shape)):
                return np.empty(shape, values.dtype)
            # The constructor refuses a view that reaches past the buffer.
            return np.ndarray(shape, values.dtype, values, offset, strides)
    raise unsupported(tensor.name)


def widened(values: np.ndarray, budget: Budget) -> np.ndarray:
    """Contiguous, and float32 if it is any kind of float."""
    budget.spend(values.nbytes, values.size)
    if values.dtype == BFLOAT16:
        bits = values["bfloat16"].astype(np.uint32, order="C")
        bits <<= 16
        return bits.view(np.float32)
    with np.errstate(over="ignore"):
        return np.asarray(values, np.float32 if values.dtype.kind == "f" else None, order="C")


def as_bytes(value: Any) -> bytes | bytearray:
    """Python 2 wrote bytes as text, and so does Python 3 at protocol 2."""
    if isinstance(value, Call):
        value = value.args[0] if value.args else b""
    if isinstance(value, str):
        return value.encode("latin1")
    if not isinstance(value, bytes | bytearray):
        raise ValueError("bytes")
    return value


def _numpy_view(array: Call) -> np.ndarray:
    if array.name.endswith("_frombuffer"):
        data, dtype, shape, order = array.args
    elif array.name.endswith("scalar"):
        (dtype, data), shape, order = array.args, (), "C"
    else:
        shape, dtype, is_fortran, data = array.state[-4:]
        order = "F" if is_fortran else "C"
    kind = dtype.args[0]
    if kind not in _NUMPY_TYPES:
        raise unsupported("an array of type " + kind)
    byte_order = ">" if dtype.state[1] == ">" else "<"
    return np.frombuffer(as_bytes(data), byte_order + kind).reshape(_counts(shape), order=order)


def _counts(numbers: Any) -> tuple[int, ...]:
    if len(numbers) > 32 or not all(isinstance(n, int) and 0 <= n < 2**40 for n in numbers):
        raise ValueError("sizes")
    return tuple(numbers)
