"""The classes that a saved prior or posterior may hold. Loading builds no others."""

from typing import Any, TypeVar

Class = TypeVar("Class", bound=type)

STORABLE: dict[str, Any] = {}


def storable(kind: Class) -> Class:
    """Let a dataclass be stored as its name and fields. Renaming either changes the format."""
    known = STORABLE.get(kind.__name__, kind)
    if known.__module__ != kind.__module__:
        raise TypeError(f"{known.__module__} already stores a class named {kind.__name__}.")
    STORABLE[kind.__name__] = kind
    return kind
