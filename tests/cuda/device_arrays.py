"""Stand-ins for CuPy's arrays and memory. Like the real ones, they refuse to mix with host arrays."""

import threading
import weakref
from contextlib import AbstractContextManager, contextmanager
from types import SimpleNamespace

import numpy as np

CAPACITY = 1 << 35
_METHODS = "all any astype diagonal max mean min ravel reshape sum transpose view"
_BINARY = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
_OTHER_OPERATORS = "lt le gt ge eq ne neg abs invert"
_SCALARS = (bool, int, float, np.generic)


class OutOfMemoryError(MemoryError):
    pass


class _Selection(threading.local):
    def __init__(self):
        self.ids = [0]


_selected = _Selection()
busy_devices = set()  # those whose stream might still have work


def current_device():
    return _selected.ids[-1]


class Device(AbstractContextManager):
    compute_capability = "90"

    def __init__(self, device):
        self.id = device

    def __enter__(self):
        _selected.ids.append(self.id)
        return self

    def __exit__(self, *error):
        _selected.ids.pop()

    @property
    def attributes(self):
        # Two processors keep grids small, so that even short inputs give each block several tiles.
        return {"MultiProcessorCount": 2, "SingleToDoublePrecisionPerfRatio": 2, "ClockRate": 1_700_000}


class MemoryPool:
    def __init__(self):
        self._live, self._limit, self._lock = {}, 0, threading.RLock()
        self._used = 0

    def _track(self, allocation):
        """Returns the allocation's device."""
        with self._lock:
            if id(allocation) not in self._live:
                if self._used + allocation.nbytes > (self._limit or CAPACITY):
                    raise OutOfMemoryError(f"Out of memory allocating {allocation.nbytes:,} bytes.")
                weakref.finalize(allocation, self._release, id(allocation), allocation.nbytes)
                self._live[id(allocation)] = Device(current_device())
                self._used += allocation.nbytes
                busy_devices.add(current_device())
            return self._live[id(allocation)]

    def _release(self, key, size):
        with self._lock:
            del self._live[key]
            self._used -= size

    def used_bytes(self):
        return self._used

    total_bytes = used_bytes

    def free_bytes(self):
        return 0

    def free_all_blocks(self):
        pass

    def get_limit(self):
        return self._limit

    def set_limit(self, size=None):
        self._limit = size


pool = MemoryPool()
copies_in_flight = set()  # the pinned buffers that a real card might still be reading
_addressed = weakref.WeakValueDictionary()


@contextmanager
def reachable_ranges():
    """The live allocations whose address has been asked for, which are all that a kernel may touch."""
    with pool._lock:
        alive = list(_addressed.values())
    yield np.array([np.lib.array_utils.byte_bounds(a) for a in reversed(alive)], dtype=np.uint64)


def _allocation(values):
    while isinstance(values.base, np.ndarray):
        values = values.base
    return values


def unwrap(value):
    """An operand's values. CuPy works on the current device's stream, wherever its operands are."""
    if isinstance(value, ndarray):
        if value.device.id != current_device():
            raise ValueError(f"an array on device {value.device.id} is used from device {current_device()}")
        return value._values
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    return type(value)(map(unwrap, value)) if type(value) in (list, tuple) else value


def _index(key):
    """Unlike operands, index arrays may be on the host."""
    parts = key if isinstance(key, tuple) else (key,)
    return tuple(part if isinstance(part, np.ndarray) else unwrap(part) for part in parts)


def on_device(function):
    """A NumPy function that takes and returns device arrays; scalars come back as 0-d arrays."""

    def run(*arguments, **keywords):
        with np.errstate(all="ignore"):
            result = function(*unwrap(arguments), **keywords)
        return ndarray(np.asarray(result))

    return run


class ndarray:
    __module__ = "cupy"  # by which gdaccel knows its arrays
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, values):
        if not values.dtype.isnative or values.dtype.kind not in "biuf" or values.itemsize > 8:
            raise TypeError(f"Unsupported dtype {values.dtype}")
        self._values, self._device = values, pool._track(_allocation(values))

    @property
    def device(self):
        return self._device

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __dlpack_device__(self):
        return 2, self.device.id

    def __dlpack__(self, **keywords):
        return self._values.__dlpack__(**keywords)

    @property
    def data(self):
        allocation = _allocation(unwrap(self))
        with pool._lock:
            _addressed[id(allocation)] = allocation
        return SimpleNamespace(ptr=self._values.ctypes.data)

    @property
    def T(self):
        return ndarray(self._values.T)

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key):
        result = np.asarray(self._values[_index(key)])
        if _allocation(result) is not _allocation(self._values):
            unwrap(self)
        return ndarray(result)

    def __setitem__(self, key, value):
        unwrap(self)[_index(key)] = unwrap(value)

    def __iadd__(self, other):
        self[...] = self + other
        return self

    def __bool__(self):
        return bool(self._values)

    def __float__(self):
        return float(self._values)

    def copy(self, order="C"):
        if self.device.id != current_device() and self.device.id in busy_devices:
            raise AssertionError("a copy from another device does not wait for that device's work")
        return ndarray(self._values.copy(order))

    def get(self, out=None):
        if out is None:
            return np.array(unwrap(self), order="C")
        self._match(out)
        out[...] = unwrap(self)
        return out

    def set(self, arr, stream=None):
        self._match(arr)
        if arr.ctypes.data in copies_in_flight:
            raise AssertionError("a pinned buffer was refilled before its copy was known to be done")
        copies_in_flight.add(arr.ctypes.data)
        unwrap(self)[...] = arr

    def _match(self, host):
        alike = any(host.flags[order] and self.flags[order] for order in "CF")
        if not alike or (host.shape, host.dtype) != (self.shape, self.dtype):
            raise AssertionError("a direct copy needs the same shape, dtype and contiguous order")


def _operator(name):
    def run(self, *others):
        if not all(isinstance(other, (ndarray, *_SCALARS)) for other in others):
            raise TypeError(f"Unsupported type {type(others[0])}")
        return on_device(getattr(np.ndarray, name))(self, *others)

    return run


for _name in ["shape", "ndim", "size", "dtype", "itemsize", "nbytes", "strides", "flags"]:
    setattr(ndarray, _name, property(lambda self, name=_name: getattr(self._values, name)))
for _name in _METHODS.split():
    setattr(ndarray, _name, on_device(getattr(np.ndarray, _name)))
for _name in [*_BINARY.split(), *(f"r{name}" for name in _BINARY.split()), *_OTHER_OPERATORS.split()]:
    setattr(ndarray, f"__{_name}__", _operator(f"__{_name}__"))
