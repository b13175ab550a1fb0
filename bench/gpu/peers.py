"""The formulas that users would write instead, in every GPU library that is installed."""

import traceback
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from bench.gpu.records import Call


class Library(NamedTuple):
    xp: Any
    adopt: Callable[[Any], Any]  # from CuPy
    compiled: Callable[[Any], Any]
    wait: Callable[[Any], Any]


def _same(value: Any) -> Any:
    return value


@cache
def libraries() -> dict[str, Library]:
    import cupy

    found = {"cupy": Library(cupy, _same, _same, lambda _: cupy.cuda.get_current_stream().synchronize())}
    for name, load in (("torch", _torch), ("jax", _jax)):
        try:
            if find_spec(name) and (library := load()):
                found[name] = library
        except Exception:  # a broken installation costs that peer alone
            traceback.print_exc()
    return found


def _torch() -> Library | None:
    import torch

    # Its float32 products avoid TF32 by default.
    library = Library(torch, torch.from_dlpack, _same, lambda _: torch.cuda.synchronize())
    return library if torch.cuda.is_available() else None


def _jax() -> Library | None:
    import cupy
    import jax

    def adopt(array: Any) -> Any:
        """JAX users have row-major arrays only."""
        return jax.numpy.from_dlpack(cupy.ascontiguousarray(array))

    if jax.default_backend() != "gpu":
        return None
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_matmul_precision", "highest")
    return Library(jax.numpy, adopt, jax.jit, jax.block_until_ready)


def normal(xp: Any, X: Any, y: Any) -> Any:
    return xp.linalg.solve(X.T @ X, X.T @ y)


def lstsq(xp: Any, X: Any, y: Any) -> Any:
    return xp.linalg.lstsq(X, y[:, None])


def gradient(xp: Any, X: Any, y: Any, beta: Any) -> Any:
    return X.T @ (X @ beta - y)


@cache
def _compiled(library: Library, formula: Callable[..., Any]) -> Callable[..., Any]:
    return library.compiled(partial(formula, library.xp))


def everywhere(formula: Callable[..., Any], *arrays: Any) -> dict[str, Call]:
    def prepared(library: Library) -> Call:
        own = cache(lambda: [library.adopt(array) for array in arrays])  # on the warm-up call
        run = _compiled(library, formula)
        return lambda: library.wait(run(*own()))

    calls = {name: prepared(library) for name, library in libraries().items()}
    if formula is normal and find_spec("cuml"):
        calls["cuml"] = lambda: import_module("cuml.linear_model").LinearRegression().fit(*arrays)
    return calls


def jitted(backend: Any, formula: Callable[..., Any], *arrays: Any) -> dict[str, Call]:
    """On the JAX backend's own arrays."""
    program = backend.jit(partial(formula, backend.xp))

    def run() -> Any:
        with backend.scope():
            return program(*arrays).block_until_ready()

    return {"jax": run}


def from_host(X: Any, y: Any) -> dict[str, Call]:
    cupy = libraries()["cupy"].xp
    return {"cupy": lambda: normal(cupy, cupy.asarray(X), cupy.asarray(y)).get()}


def epoch(X: Any, y: Any, batch: int, rate: float) -> dict[str, Call]:
    """One shuffled epoch. The batch size must divide the number of rows."""
    cupy, (m, n) = libraries()["cupy"].xp, X.shape
    if batch == 1 and not find_spec("sklearn"):
        return {}
    if batch == 1:
        from sklearn.linear_model import SGDRegressor

        model = SGDRegressor(penalty=None, learning_rate="constant", eta0=rate, max_iter=1, tol=None)
        host = X.get(), y.get()
        return {"sklearn": lambda: model.fit(*host)}

    def step(X: Any, y: Any, beta: Any, rows: Any) -> Any:
        return beta - rate / batch * gradient(None, X[rows], y[rows], beta)

    def eager() -> Any:
        beta = cupy.zeros(n, X.dtype)
        for rows in cupy.random.permutation(m).reshape(-1, batch):
            beta = step(X, y, beta, rows)
        return beta.get()

    if "jax" not in libraries():
        return {"cupy": eager}
    import jax

    @jax.jit
    def scan(X: Any, y: Any, key: Any) -> Any:
        order = jax.random.permutation(key, m).reshape(-1, batch)
        start = jax.numpy.zeros(n, np.dtype(X.dtype))
        return jax.lax.scan(lambda beta, rows: (step(X, y, beta, rows), None), start, order)[0]

    own = cache(lambda: [*map(libraries()["jax"].adopt, (X, y)), jax.random.key(0)])  # on the warm-up call
    return {"cupy": eager, "jax": lambda: scan(*own()).block_until_ready()}
