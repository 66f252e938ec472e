"""Cached properties that several threads can compute."""

import os
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from operator import attrgetter
from typing import Any, TypeVar, overload

Value = TypeVar("Value")

# The locks are outside the instances, which stay picklable.
_locks: dict[tuple[int, str | None], threading.Lock] = {}
os.register_at_fork(after_in_child=_locks.clear)


class lazy_property(cached_property[Value]):
    """A cached property that one thread computes while the others wait.

    `cached_property` locks all instances at once up to Python 3.11, and none from 3.12.
    """

    @overload
    def __get__(self, instance: None, owner: Any = None) -> Any: ...
    @overload
    def __get__(self, instance: object, owner: Any = None) -> Value: ...
    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        key, values = (id(instance), self.attrname), vars(instance)
        with _locks.setdefault(key, threading.Lock()):
            try:
                if self.attrname not in values:
                    values[self.attrname] = self.func(instance)
            finally:
                _locks.pop(key, None)
        return values[self.attrname]

    def is_locked(self, instance: object) -> bool:
        """Return whether a thread is computing the value for `instance`."""
        return (id(instance), self.attrname) in _locks


def compute_properties(results: Iterable[object], *names: str) -> None:
    """Compute the lazy attributes of many results in parallel, so that later reads return at once.

    Args:
        results: The completions.
        *names: Any of "box", "normals", "mesh" and "collision_mesh".
    """
    # Writing a file imports this module, and may not need PyTorch.
    from pc_completion.thread_pool import get_worker_count

    with ThreadPoolExecutor(get_worker_count()) as executor:
        list(executor.map(attrgetter(*names), results))
