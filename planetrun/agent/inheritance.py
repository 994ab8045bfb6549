"""`--init`: starts a run from another's weights."""

import re

import numpy as np
import tensorflow as tf
from absl import logging

from planetrun.agent.interface import Trained
from planetrun.config.settings import Settings
from planetrun.errors import PlanetrunError
from planetrun.model.vectors import Standardiser
from planetrun.policy.networks import Networks
from planetrun.specs import Spec
from planetrun.variables import named_variables

_BY_SENSOR = {
    "vector": ("world.vectors.", "imitation."),
    "image": ("world.cameras.", "imitation.", "editor."),
}
# What was fitted to the new run's data, and not learned. A camera of one shape may be another.
_FITTED = re.compile(
    r"world\.(vectors\.(mean|scale)|cameras\..*\.(background|gain|low|span|contrast|fine))"
    r"|imitation\.(explained|share|(memory|profile)\..*|network\.(mean|scale|.*\.(background|gain)))"
    r"|world\.angles\..*|monitor\..*|editor\..*\.(background|gain)"
)
# A column whose scale or place differs by more than so many scales is in another unit.
_SAME_UNIT = 10


def inherit(
    source: Trained, earlier: Networks, networks: Networks, spec: Spec, settings: Settings
) -> None:
    """Copies every layer of `earlier` that fits into fitted `networks`, and names the others."""
    run = source.run.path
    ours, theirs = named_variables(networks), named_variables(earlier)
    # Equal shapes do not make other sensors the same.
    changed = tuple(
        prefix
        for kind, prefixes in _BY_SENSOR.items()
        if _observed(spec, kind) != _observed(source.spec, kind)
        for prefix in prefixes
    )
    changed += ("imitation.network.tasks",) if spec.tasks != source.spec.tasks else ()
    learned = [name for name in ours if not _FITTED.fullmatch(name)]
    fresh = {
        _layer(name)
        for name in learned
        if name not in theirs or theirs[name].shape != ours[name].shape or name.startswith(changed)
    }
    kept = [name for name in learned if _layer(name) not in fresh]
    if not any(name.startswith("world.rssm.") for name in kept):
        raise PlanetrunError(
            f"None of the dynamics of {run} fit this model. Leave the model's settings to --init, "
            "in another --logdir."
        )
    for name in kept:
        ours[name].assign(theirs[name].numpy())
    old, new = earlier.world.vectors, networks.world.vectors
    if old and new and "world.vectors." not in changed:
        _keep_normalisation(old, new)
    if settings.data.action_units != "normalised":
        _convert_actions(source.spec, spec, settings, {name: ours[name] for name in kept})
    logging.info("Starting from the weights of %s at update %d.", run, source.step)
    if fresh:
        logging.warning("These do not fit %s, and start fresh: %s.", run, ", ".join(sorted(fresh)))


def _keep_normalisation(old: Standardiser, new: Standardiser) -> None:
    """The weights rest on it, so it stays for each column that seems to be in the same unit."""
    before = old.mean.numpy(), old.scale.numpy()
    mean, scale = new.mean.numpy(), new.scale.numpy()
    same = _comparable(*before, mean, scale)
    if same.mean() > 0.5:  # Then it is the same robot, and a column that moves less is at rest.
        same = _comparable(*before, mean, np.maximum(scale, before[1]))
    new.mean.assign(np.where(same, before[0], mean))
    new.scale.assign(np.where(same, before[1], scale))


def _convert_actions(
    old: Spec, new: Spec, settings: Settings, kept: dict[str, tf.Variable]
) -> None:
    """Where logs gave the runs different bounds, rewrites the layers that take or give actions.

    That is exact for the dynamics, and a start for the rest. Imitation has units of its own.
    """
    if new.action.discrete or old.action.describe() != new.action.describe():
        return
    if old.action.source == new.action.source == "declared":
        return
    spans = (np.array(x.scale or x.bounds, np.float32) for x in (old.action, new.action))
    (centre, half), (new_centre, new_half) = ((x.mean(0), np.ptp(x, axis=0) / 2) for x in spans)
    same = _comparable(centre, half, new_centre, new_half) & (new_half > 0)
    # An action is `gain * x + shift` to the old layers, where it is x to the new ones.
    gain = np.divide(new_half, half, np.ones_like(half), where=same)
    shift = np.divide(new_centre - centre, half, np.zeros_like(half), where=same)
    size, model = len(gain), settings.model
    first = model.stoch_size if model.style == "published" else 0

    takers = {("world.rssm.input.kernel", "world.rssm.input.bias"): slice(first, first + size)}
    takers["ensemble.kernels.0", "ensemble.biases.0"] = slice(-size, None)
    for layer in (f"{q}.nets.{number}.first" for q in ("q", "target_q") for number in range(2)):
        takers[f"{layer}.kernel", f"{layer}.bias"] = slice(-size, None)
    for names, rows in takers.items():
        if kept.keys() >= set(names):
            kernel, bias = (kept[name].numpy() for name in names)
            bias += (shift @ kernel[..., rows, :]).reshape(bias.shape)
            kernel[..., rows, :] *= gain[:, None]
            kept[names[0]].assign(kernel)
            kept[names[1]].assign(bias)

    # The action is the first of the actor's outputs.
    for part, offset in ("kernel", 0), ("bias", shift):
        if (variable := kept.get(f"actor.net.out.{part}")) is not None:
            values = variable.numpy()
            values[..., :size] = (values[..., :size] - offset) / gain
            variable.assign(values)


def _comparable(
    centre: np.ndarray, scale: np.ndarray, new_centre: np.ndarray, new_scale: np.ndarray
) -> np.ndarray:
    """For each column, whether the new one is in the old one's unit, or is at rest within it."""
    near = np.abs(new_centre - centre) < _SAME_UNIT * scale
    alike = (new_scale < _SAME_UNIT * scale) & (scale < _SAME_UNIT * new_scale)
    return near & (alike | (new_scale == 0))


def _observed(spec: Spec, kind: str) -> list[tuple[str, tuple[int, ...]]]:
    return [(key, spec.observations[key].shape) for key in spec.keys(kind)]


def _layer(name: str) -> str:
    return name.removesuffix(".kernel").removesuffix(".bias")
