"""Least squares as a pure JAX function, for use under `jit`, `vmap` and `grad`."""

from functools import partial
from numbers import Real
from typing import Any

from gdaccel.backends import get_backend
from gdaccel.core.rows import Array, Rows
from gdaccel.core.settings import require_flag, require_number
from gdaccel.inputs.arrays import Matrix
from gdaccel.inputs.memory import schema_of
from gdaccel.inputs.sparse import is_sparse
from gdaccel.sources.memory import require_same_rows

try:
    import jax
    import jax.numpy as jnp

    from gdaccel.backends.jax.settings import standard_rules
    from gdaccel.backends.jax.traced import minimise
except ImportError:
    get_backend("jax")  # raises, with the install command
    raise

__all__ = ["solve"]


def solve(
    X: Any, y: Any, *, l2: Any = 0.0, sample_weight: Any = None, fit_intercept: bool = True
) -> tuple[Array, Array]:
    """The (coef, intercept) that minimise `gd.solve`'s J, in the dtype of X and y.

    Derivatives of any order, for X, y, `l2` and `sample_weight`, come from the condition ∇J = 0. A problem
    that is singular in this dtype, or holds a bad value, gives NaN. `fit_intercept` is static.

    Examples
    --------
    >>> coef, intercept = solve([0.0, 1.0, 2.0], [4.0, 7.0, 10.0])
    >>> print(f"{intercept:.3f} + {coef[0]:.3f} x")
    4.000 + 3.000 x
    """
    require_flag("fit_intercept", fit_intercept)
    if isinstance(l2, Real):
        require_number("l2", l2, allow_zero=True)
    X, y, l2 = _real(X, "X"), _real(y, "y"), _real(l2, "l2")
    w = None if sample_weight is None else _real(sample_weight, "sample_weight")
    k = schema_of(Matrix(X), Matrix(y), None if w is None else Matrix(w)).targets
    if not len(X):
        raise ValueError("X has no rows")
    require_same_rows(len(X), "y", len(y))
    if w is not None:
        require_same_rows(len(X), "sample_weight", len(w))
    if l2.shape not in ((), (k,)):
        raise ValueError(f"l2 must be a number, or one for each of the {k} targets; it has shape {l2.shape}")
    with standard_rules():
        return _solve(bool(fit_intercept), X, y, w, l2)


def _real(value: Any, argument: str) -> Array:
    if is_sparse(value):
        raise TypeError(f'{argument} is sparse, which JAX does not take; gd.solve does, on "numpy" or "cupy"')
    with standard_rules():
        array = jnp.asarray(value)
    if jnp.iscomplexobj(array):
        raise TypeError(f"{argument} is complex, and gdaccel fits real numbers only")
    return array


@partial(jax.jit, static_argnums=0)
def _solve(fit_intercept: bool, *arrays: Array | None) -> Any:
    run = partial(_coef_and_intercept, fit_intercept)
    for array in jax.tree.leaves(arrays):
        if (mesh := jax.typeof(array).sharding.mesh).explicit_axes:
            # On such a mesh, JAX refuses every sum over sharded rows unless it may place the result itself.
            with jax.sharding.use_abstract_mesh(mesh):
                return jax.sharding.auto_axes(run, out_sharding=jax.P())(*arrays)
    return run(*arrays)


def _coef_and_intercept(
    fit_intercept: bool, X: Array, y: Array, w: Array | None, l2: Array
) -> tuple[Array, Array]:
    given = jnp.result_type(X, y, float)
    dtype = jnp.promote_types(given, jnp.float32)
    precision = float(jnp.finfo(jnp.float32 if X.dtype == jnp.float32 else dtype).eps)
    features, targets = (array.reshape(len(X), -1).astype(dtype) for array in (X, y))
    weights = None if w is None else w.astype(dtype)

    def fit(Y: Array, penalty: Array) -> Array:
        return minimise(Rows(features, Y, weights), penalty.astype(dtype), fit_intercept, precision)

    theta = jax.vmap(fit, (1, 0), 1)(targets[..., None], l2)[..., 0] if l2.ndim else fit(targets, l2)
    theta = theta.reshape(-1, *y.shape[1:]).astype(given)
    return theta[1:], theta[0]
