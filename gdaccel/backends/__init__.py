"""Passes over rows, for each array library. A library is imported only when its backend is asked for."""

import importlib
from collections.abc import Sequence
from typing import Any

from gdaccel.backends import numpy
from gdaccel.backends.blockwise import BlockwiseBackend
from gdaccel.backends.host import DLPACK_HOST_DEVICES
from gdaccel.core.errors import BackendUnavailableError
from gdaccel.core.pickling import rebuilt_by
from gdaccel.core.protocols import Backend
from gdaccel.core.rows import Array, is_on_host
from gdaccel.core.sparse import SparseMatrix

BACKEND_NAMES = ("numpy", "cupy", "jax")
_INSTALL_COMMANDS = {
    "cupy": 'pip install "cupy-cuda13x[ctk]" (cupy-cuda12x for a driver older than 580)',
    "jax": 'pip install jax (or "jax[cuda13]" for a GPU)',
}


def get_backend(name: str, *, device: Any = None, autodiff: bool = False) -> Backend:
    """The backend called `name`: "numpy", "cupy" or "jax".

    Parameters
    ----------
    device
        For CuPy, a device number. For JAX, a `jax.Device`, a device number or a platform such as
        "cpu". By default, the library's current device.
    autodiff
        JAX only: descent takes every gradient from `jax.grad`.

    Raises
    ------
    BackendUnavailableError
        With the cause and the install command. No other backend is tried.
    """
    if name not in BACKEND_NAMES:
        raise ValueError(f"unknown backend {name!r}; choose from {', '.join(BACKEND_NAMES)}")
    if autodiff and name != "jax":
        raise ValueError(f'autodiff=True needs the "jax" backend, not {name!r}')
    try:
        module = importlib.import_module(f"{__name__}.{name}")
        return module.create(device, autodiff) if name == "jax" else module.create(device)
    except (ImportError, OSError, RuntimeError) as error:
        raise BackendUnavailableError(
            f"the {name} backend cannot run: {str(error).strip()}. To install it: {_INSTALL_COMMANDS[name]}"
        ) from error


def available_backends() -> list[str]:
    """The names of the backends that can run here."""
    names = []
    for name in BACKEND_NAMES:
        try:
            get_backend(name)
        except BackendUnavailableError:
            continue
        names.append(name)
    return names


def every_backend(names: Sequence[str] = ()) -> list[Backend]:
    """One for each device of the named backends, or of all that can run here. NumPy comes first."""
    for name in names:
        get_backend(name)  # raises, with the reason
    return [
        get_backend(name, device=device)
        for name in sorted(set(names), key=BACKEND_NAMES.index) or available_backends()
        for device in importlib.import_module(f"{__name__}.{name}").devices()
    ]


def backend_for(array: Array) -> Backend:
    """The backend of the library and device where this array lives."""
    if isinstance(array, SparseMatrix):
        return backend_for(array.data).for_block(array)
    if is_on_host(array):
        return numpy.create(None)
    if type(array).__module__.partition(".")[0] in ("jax", "jaxlib"):
        return get_backend("jax", device=min(array.devices(), key=lambda device: device.id))
    kind, number = array.__dlpack_device__()
    return get_backend("numpy") if kind in DLPACK_HOST_DEVICES else get_backend("cupy", device=number)


def resolve_backend(backend: str | Backend, array: Array) -> Backend:
    """What a public `backend=` argument means for this array."""
    if isinstance(backend, str):
        return backend_for(array) if backend == "auto" else get_backend(backend).for_block(array)
    if not hasattr(backend, "gram"):
        raise TypeError(f"backend must be a name or an object from get_backend, not {type(backend).__name__}")
    return backend.for_block(array)


def _arguments_of(backend: Any) -> dict[str, Any]:
    """Those of `get_backend`."""
    if backend.name == "jax":
        device = "cpu" if backend.device.platform == "cpu" else backend.device.id
        return {"name": "jax", "device": device, "autodiff": backend.autodiff}
    return {"name": backend.name, "device": backend.card.number if backend.name == "cupy" else None}


rebuilt_by(get_backend, "Backend", BlockwiseBackend, _arguments_of)
