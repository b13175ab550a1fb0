"""A pickle names only public classes, and carries a version, so that the code behind them may move.

Its state is plain data. A private class inside it is a dictionary, tagged with the class's registered name.
"""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

from gdaccel.core.migrations import TAG, VERSION, upgraded_pickle

Class = TypeVar("Class", bound=type)

_BUILDERS: dict[str, Callable[..., Any]] = {}
_RECIPES: dict[str, tuple[type, Callable[[Any], dict[str, Any]]]] = {}


def public(cls: Class) -> Class:
    """For a class that `gdaccel` exports: that is where pickles look for it."""
    cls.__module__ = "gdaccel"
    return cls


def tagged(cls: Class) -> Class:
    """For a private dataclass that public ones hold. Its name and fields are part of the format."""
    rebuilt_by(cls, cls.__name__, cls, _fields_of)
    return cls


def rebuilt_by(build: Callable[..., Any], tag: str, kind: type, arguments_of: Callable[[Any], Any]) -> None:
    """Stores each instance of `kind` as the keyword arguments that make it again."""
    _BUILDERS[tag], _RECIPES[tag] = build, (kind, arguments_of)


class Versioned:
    """A subclass is pickled as its dataclass fields, or as whatever `_state` gives."""

    def __getstate__(self) -> dict[str, Any]:
        return {"_version": VERSION, **_flattened(self._state())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = upgraded_pickle(state, [kind.__name__ for kind in type(self).__mro__])
        vars(self).update(_restored(state))

    def _state(self) -> dict[str, Any]:
        return _fields_of(self) if is_dataclass(self) else dict(vars(self))


def _fields_of(value: Any) -> dict[str, Any]:
    return {each.name: getattr(value, each.name) for each in fields(value)}


def _flattened(value: Any) -> Any:
    for tag, (kind, arguments_of) in _RECIPES.items():
        if isinstance(value, kind):
            return {TAG: tag, **_flattened(arguments_of(value))}
    if type(value) is dict:
        return {key: _flattened(each) for key, each in value.items()}
    return tuple(map(_flattened, value)) if type(value) is tuple else value


def _restored(value: Any) -> Any:
    if type(value) is dict:
        parts = {key: _restored(each) for key, each in value.items() if key != TAG}
        return _BUILDERS[value[TAG]](**parts) if TAG in value else parts
    return tuple(map(_restored, value)) if type(value) is tuple else value
