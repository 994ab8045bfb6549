"""Finds an object's variables, and names each by the attributes that lead to it."""

import types
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

_NO_WEIGHTS = (type, types.ModuleType, types.FunctionType, tf.Tensor)


def named_variables(root: object) -> dict[str, tf.Variable]:
    """Looks through attributes, lists and dicts, and also into Keras layers, as tf.Module won't."""
    found: dict[str, tf.Variable] = {}
    seen: dict[int, object] = {}  # Holds on to them, so that no id is used twice.

    def visit(path: tuple[str, ...], value: Any) -> None:
        if id(value) in seen or isinstance(value, _NO_WEIGHTS):
            return
        seen[id(value)] = value
        if isinstance(value, tf.Variable):
            found[".".join(path)] = value
        else:
            for name, child in _children(value):
                visit((*path, str(name)), child)

    visit((), root)
    return found


def trainable(module: tf.Module) -> dict[str, tf.Variable]:
    """A module's trainable variables by name, in TensorFlow's order."""
    names = {id(variable): name for name, variable in named_variables(module).items()}
    return {names[id(variable)]: variable for variable in module.trainable_variables}


def copy(source: object, destination: object) -> None:
    """Assigns each variable of `destination` the value of its namesake."""
    theirs = named_variables(source)
    for name, ours in named_variables(destination).items():
        if ours is not theirs[name]:
            ours.assign(theirs[name].numpy())


def _children(value: Any) -> Any:
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, list | tuple):
        return enumerate(value)
    if hasattr(value, "non_trainable_weights"):  # A Keras layer, whose weights wrap TensorFlow's.
        return enumerate(getattr(weight, "value", weight) for weight in value.variables)
    attributes = getattr(value, "__dict__", {})
    # TensorFlow's bookkeeping would give the same variables other names.
    return sorted((k, x) for k, x in attributes.items() if not k.startswith("_self_"))
