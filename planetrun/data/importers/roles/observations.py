"""Tells images from matrices and observations from counters, and gives them their keys."""

import shlex

import numpy as np

from planetrun import images
from planetrun.data import episode as episode_file
from planetrun.data.importers import arrays, frames, names
from planetrun.data.importers.reader import Log
from planetrun.data.importers.roles import clocks
from planetrun.data.importers.roles.table import Table
from planetrun.errors import PlanetrunError
from planetrun.specs import is_observation


def settle_kind(key: str, table: Table, log: Log) -> None:
    """Tells a grey image from a matrix, and turns a stack of frames into an image."""
    field = table.observations[key]
    shape = field.array.shape[1:]
    if len(shape) == 4 and images.stack_axis(shape) is not None:
        for group in (table.observations, table.next_observations):
            if key in group:
                stack = arrays.mapped(group[key].array, _unstack)
                group[key] = group[key]._replace(array=stack)
    if episode_file.matrix_marker(field.theirs) in log.arrays or (
        images.layout(shape) and field.chosen and key == "state"
    ):
        table.matrices.add(key)
    elif images.layout(shape) == "grey" and not log.verbatim and field.rows:
        if field.array.dtype == np.uint8 or any(map(images.named_like_one, (key, field.theirs))):
            return
        if not frames.looks_like_pictures(arrays.take(log.where, field.array, 0, 4)):
            raise PlanetrunError(
                f"{log.where}: '{field.theirs}' has rows of {list(shape)}, which may be images or "
                f"tables of features. Pass --key image={field.theirs} for images, which may be "
                f"resized, or --key state={field.theirs} for features."
            )


def _unstack(stacks: np.ndarray) -> np.ndarray:
    """Joins each row's frames into `[rows, H, W, C]`, the newest first, as acting does."""
    parts = np.moveaxis(stacks, (images.stack_axis(stacks.shape[1:]) or 0) + 1, 0)[::-1]
    parts = images.channels_last(parts, images.layout(parts.shape[-3:]) or "last")
    return np.concatenate(parts, axis=-1)[..., : images.image_shape(stacks.shape[1:])[2]]


def set_counters_aside(table: Table, counters: dict[str, bool]) -> None:
    """Finds counters and clocks by their values, whatever they are called."""
    for key, field in list(table.observations.items()):
        observed = (
            key.partition(".")[0] in (*names.GENERIC, "state") or key in table.next_observations
        )
        if arrays.width(field.array) != 1 or field.chosen or observed:
            continue
        if key not in counters:
            values, actions = (
                arrays.take(table.where, x.array, 0, 4096) for x in (field, table.steps["action"])
            )
            counters[key] = clocks.runs_like_one(values.ravel(), actions)
        if counters[key] and len(table.observations) > 1:
            table.records[f"log_{names.plain(key)}"] = table.observations.pop(key)
            table.notes.append(
                f"'{field.theirs}' rises like a clock, so it is no model input. If it is an "
                f"observation, pass --key {shlex.quote(f'{key}={field.theirs}')}."
            )


def rename_generic(table: Table) -> None:
    """Gives a generic name the key that collecting from the same env would."""
    for key in list(table.observations):
        group, _, inner = key.partition(".")
        name = inner or ("image" if table.is_image(key) else "state")
        if group in names.GENERIC and name not in table.observations and is_observation(name):
            for fields in (table.observations, table.next_observations):
                if key in fields:
                    fields[name] = fields.pop(key)
            if key in table.matrices:
                table.matrices.add(name)
