"""Saves all that a call can reach and change, so that a script's model can be tried and then put back."""

from __future__ import annotations

import copy
import inspect
import io
import random
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any, NoReturn

import numpy as np
import paddle
from paddle.jit.dy2static.program_translator import StaticFunction

from ...core.arrays import Array, same_bits
from ..tensors import set_value, to_array

# How many objects other than layers may lie between a layer and what it keeps.
MAX_DEPTH = 6
PLAIN = (int, float, str, bytes, type(None), np.generic)
# Of Paddle's own objects, these are the ones that a model's code changes.
STATEFUL = (
    paddle.nn.Layer,
    paddle.optimizer.Optimizer,
    paddle.optimizer.lr.LRScheduler,
    paddle.amp.GradScaler,
    paddle.metric.Metric,
)
ABSENT = object()


class Snapshot:
    def __init__(
        self, roots: Iterable[Any], skipped: Iterable[Any] = (), earlier: Snapshot | None = None
    ) -> None:
        """Save what `roots` reach, and the random generators.

        Arrays that equal those in `earlier` are shared.
        """
        # The objects are kept, so that Python does not reuse their ids.
        self._seen: dict[int, Any] = {id(held): held for held in skipped}
        self._arrays: dict[int, Array] = {}
        self._earlier = earlier._arrays if earlier else {}
        self._undo: list[Callable[[], object]] = []
        self._shields: list[Callable[[], object]] = []
        self._save_generators()
        # Breadth first, so that each object is reached by its shortest path.
        waiting = deque((root, 0) for root in roots)
        while waiting:
            held, depth = waiting.popleft()
            if depth <= MAX_DEPTH and not isinstance(held, PLAIN) and id(held) not in self._seen:
                self._seen[id(held)] = held
                below = 0 if isinstance(held, paddle.nn.Layer) else depth + 1
                waiting.extend((part, below) for part in self._save(held))

    def restore(self) -> None:
        for undo in self._undo:
            undo()

    def restore_for_trial(self) -> None:
        """Restore the state, and protect what cannot be restored later: iterators and earlier graphs."""
        self.restore()
        for shield in self._shields:
            shield()

    def _save_generators(self) -> None:
        """Save the state of the global random generators of Python, NumPy and Paddle."""
        self._undo.append(partial(random.setstate, random.getstate()))
        self._undo.append(partial(np.random.set_state, np.random.get_state()))
        self._undo.append(partial(paddle.set_rng_state, paddle.get_rng_state()))
        on_cpu = paddle.base.core.default_cpu_generator()
        self._undo.append(partial(on_cpu.set_state, on_cpu.get_state()))

    def _save(self, held: Any) -> Iterable[Any]:
        """Save one object, and return the objects that it refers to."""
        if isinstance(held, paddle.Tensor):
            self._save_tensor(held)
        elif isinstance(held, np.ndarray | np.random.Generator | np.random.RandomState | random.Random):
            self._save_numbers(held)
        elif isinstance(held, dict):
            return self._save_dict(held)
        elif isinstance(held, list | deque | set):
            items = list(held)
            self._undo.append(partial(_restore_items, held, items))
            return items
        elif isinstance(held, tuple):
            return held
        elif inspect.isfunction(held):
            return self._save_outer_names(held)
        elif inspect.isclass(held):
            return self._save_class(held)
        else:
            return _parts(held)
        return ()

    def _save_tensor(self, tensor: Any) -> None:
        """Save a dense tensor's data, its stop_gradient and, for a leaf, its gradient."""
        if not (tensor.is_dense() and tensor._is_initialized()):
            return
        self._undo.append(partial(_restore_data, tensor, self._kept(id(tensor), to_array(tensor))))
        self._undo.append(partial(_restore_mark, tensor, tensor.stop_gradient))
        if not tensor.is_leaf:
            self._shields.append(partial(_restore_mark, tensor, True))
        elif (gradient := tensor.grad) is None:
            self._undo.append(partial(_restore_gradient, tensor, None))
        elif gradient.is_dense():
            self._undo.append(partial(_restore_gradient, tensor, self._kept(-id(tensor), to_array(gradient))))

    def _kept(self, key: int, array: Array) -> Array:
        """Store and return the array, or the earlier snapshot's array if their bits are equal."""
        if key in self._earlier and same_bits(self._earlier[key], array):
            array = self._earlier[key]
        self._arrays[key] = array
        return array

    def _save_numbers(self, held: Any) -> None:
        """Save the contents of a NumPy array, or the state of a random generator."""
        if isinstance(held, np.random.Generator):
            self._undo.append(partial(setattr, held.bit_generator, "state", held.bit_generator.state))
        elif isinstance(held, np.random.RandomState):
            self._undo.append(partial(held.set_state, held.get_state()))
        elif isinstance(held, random.Random):
            if not isinstance(held, random.SystemRandom):
                self._undo.append(partial(held.setstate, held.getstate()))
        elif held.flags.writeable and not held.dtype.hasobject and not isinstance(held, np.memmap):
            self._undo.append(partial(np.copyto, held, self._kept(id(held), held.copy())))

    def _save_dict(self, held: dict[Any, Any]) -> Iterable[Any]:
        """Save a dict's entries, and return its values."""
        saved = dict(held)
        self._undo.append(partial(_restore_dict, held, saved))
        for key, value in saved.items():
            self._shield_iterator(value, partial(held.__setitem__, key))
        return saved.values()

    def _save_outer_names(self, function: Any) -> Iterator[Any]:
        """Save what a function takes from its closure, its module, and the modules that it names."""
        if _is_machinery(function.__module__):
            return
        yield from function.__defaults__ or ()
        yield vars(function)
        for cell in function.__closure__ or ():
            try:
                value = cell.cell_contents
            except ValueError:
                continue
            self._undo.append(partial(setattr, cell, "cell_contents", value))
            self._shield_iterator(value, partial(setattr, cell, "cell_contents"))
            yield value
        names = _names_in(function.__code__)
        named = [function.__globals__.get(name) for name in names]
        modules = [
            held for held in named if isinstance(held, ModuleType) and not _is_machinery(held.__name__)
        ]
        for scope in (function.__globals__, *map(vars, modules)):
            for name in names:
                value = scope.get(name, ABSENT)
                # An import that the call makes must stay, since Python would not repeat it.
                if not isinstance(value, ModuleType):
                    self._undo.append(partial(_restore_name, scope, name, value))
                    self._shield_iterator(value, partial(scope.__setitem__, name))
                    yield value

    def _save_class(self, kind: type) -> Iterable[Any]:
        """Save the attributes of a user's class, and return their values and its base classes."""
        if _is_machinery(kind.__module__):
            return ()
        saved = dict(vars(kind))
        self._undo.append(partial(_restore_class, kind, saved))
        return [*saved.values(), *kind.__bases__]

    def _shield_iterator(self, value: Any, put: Callable[[Any], object]) -> None:
        """Arrange for `put` to swap an iterator for a stand-in, so that trials cannot consume it."""
        if not isinstance(value, Iterator) or isinstance(value, io.IOBase):
            return
        try:
            spare = (
                copy.copy(value) if type(value).__module__ in ("builtins", "itertools") else _Untouchable()
            )
        except TypeError:
            spare = _Untouchable()
        self._shields.append(lambda: put(copy.copy(spare)))


class _Untouchable:
    """Replaces an iterator that cannot be copied, and raises if it is used."""

    def __iter__(self) -> _Untouchable:
        return self

    def __next__(self) -> NoReturn:
        raise RuntimeError("The call takes from an iterator, so it cannot be made a second time.")


def _parts(held: Any) -> list[Any]:
    """Return the objects that a callable, a property or a stateful object refers to."""
    if isinstance(held, StaticFunction):
        return [held._class_instance and held._class_instance(), held._dygraph_function]
    if inspect.ismethod(held):
        return [held.__self__, held.__func__]
    if isinstance(held, partial):
        return [held.func, held.args, held.keywords]
    if isinstance(held, staticmethod | classmethod):
        return [held.__func__]
    if isinstance(held, property):
        return [held.fget]
    is_own = isinstance(held, (*STATEFUL, SimpleNamespace)) or not _is_machinery(type(held).__module__)
    return [getattr(held, "__dict__", None), type(held)] if is_own else []


def _is_machinery(module: str | None) -> bool:
    """Return whether a module is Paddle, NumPy or standard.

    A restore would disturb their threads and caches.
    """
    top = str(module).partition(".")[0]
    return top in ("paddle", "numpy") or (top in sys.stdlib_module_names and not _is_shadowed(top))


def _is_shadowed(name: str) -> bool:
    """Return whether a user's file has the name of a standard module, such as `test` or `code`."""
    file = getattr(sys.modules.get(name), "__file__", None)
    return bool(file) and not str(file).startswith(sys.base_prefix)


def _names_in(code: CodeType) -> set[str]:
    """Return the global and attribute names that the code and its nested code use."""
    inner = (_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return {name for name in code.co_names if not name.startswith("__")}.union(*inner)


def _restore_name(scope: dict[str, Any], name: str, value: Any) -> None:
    """Give a name its saved value, or remove a name that was absent and is not a module."""
    if value is not ABSENT:
        scope[name] = value
    elif not isinstance(scope.get(name), ModuleType):
        scope.pop(name, None)


def _restore_dict(held: dict[Any, Any], saved: dict[Any, Any]) -> None:
    for key in [key for key in held if key not in saved]:
        del held[key]
    for key, value in saved.items():
        if key not in held or held[key] is not value:
            held[key] = value


def _restore_class(kind: type, saved: dict[str, Any]) -> None:
    for name in [name for name in vars(kind) if name not in saved]:
        delattr(kind, name)
    for name, value in saved.items():
        if vars(kind).get(name, ABSENT) is not value:
            setattr(kind, name, value)


def _restore_items(held: Any, saved: list[Any]) -> None:
    """Put the saved items back into a list, deque or set."""
    if len(held) != len(saved) or any(now is not old for now, old in zip(held, saved, strict=True)):
        held.clear()
        (held.update if isinstance(held, set) else held.extend)(saved)


def _restore_data(tensor: Any, array: Array) -> None:
    if tensor._is_initialized() and same_bits(to_array(tensor), array):
        return
    if tensor._is_initialized() and not tensor.is_contiguous() and tuple(tensor.shape) == array.shape:
        # A view must keep its strides.
        with paddle.no_grad():
            paddle.assign(paddle.to_tensor(array, place=tensor.place), tensor)
    elif tensor.place.is_cpu_place():
        tensor.get_tensor().set(array, paddle.CPUPlace())
    else:
        set_value(tensor, array)


def _restore_mark(tensor: Any, stop_gradient: bool) -> None:
    """Set the tensor's stop_gradient, if its value differs."""
    if tensor.stop_gradient != stop_gradient:
        tensor.stop_gradient = stop_gradient


def _restore_gradient(tensor: Any, array: Array | None) -> None:
    if array is None:
        if tensor.grad is not None:
            tensor.clear_gradient(False)
    elif tensor.grad is None:
        tensor.grad = paddle.to_tensor(array, place=tensor.place)
    else:
        _restore_data(tensor.grad, array)
