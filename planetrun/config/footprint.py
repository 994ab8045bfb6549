"""Refuses sizes that cannot fit in memory, before anything is allocated.

The estimates are lower bounds, so that nothing that would have run is refused.
"""

import os

from planetrun.config.settings import Settings
from planetrun.errors import PlanetrunError
from planetrun.specs import Spec

# Every built-in encoder shrinks frames to at most 128 a side, so larger ones only cost memory.
_LARGEST_TRAINED_SIDE = 512


def check_training(settings: Settings, spec: Spec, on_host: bool) -> None:
    """`on_host` is false if the activations live on an accelerator, which reports its own limit."""
    train, model = settings.train, settings.model
    if max(settings.env.image_size or (0,)) > _LARGEST_TRAINED_SIDE:
        raise PlanetrunError(
            f"Training takes an env.image_size of at most {_LARGEST_TRAINED_SIDE}, and the "
            "built-in encoders use at most 128. Lower it."
        )
    row = 4 * sum(s.size for s in spec.observations.values())
    if on_host:
        row += 4 * (12 * model.hidden_size + 12 * model.deter_size)
        row += 4 * 128 * model.channels * len(spec.keys("image"))
    rows = train.batch_size * (train.burn_in + train.sequence_length)
    critic = 12 * settings.critic.hidden_size**2 * settings.critic.enabled
    weights = 2 * model.deter_size**2 + 2 * model.deter_size * model.hidden_size
    weights += model.hidden_size**2 + critic
    # Each weight has a gradient and two moments.
    _check(16 * weights, "The model", "model.hidden_size, model.deter_size or critic.hidden_size")
    if model.style == "normed" or settings.critic.enabled:
        _check(4 * settings.critic.states * model.deter_size, "The kept states", "critic.states")
    if model.imitation:
        sizes = settings.imitation
        entry = 4 * (min(128, sizes.hidden_size) + 16 * spec.action.size)
        needed = 96 * sizes.hidden_size**2 + sizes.memory * entry
        _check(needed, "The imitation policy", "imitation.hidden_size or imitation.memory")
    _check(rows * row, "One update", "train.batch_size or train.sequence_length")


def check_planning(settings: Settings, spec: Spec) -> None:
    planner, model = settings.planner, settings.model
    if planner.method != "policy":
        state = 2 * model.deter_size + 2 * model.hidden_size + planner.iterations * spec.action.size
        count = planner.candidates + planner.policy_candidates
        _check(
            4 * count * planner.horizon * state, "One plan", "planner.candidates or planner.horizon"
        )


def _check(needed: int, what: str, names: str) -> None:
    if hasattr(os, "sysconf"):
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        if needed > memory:
            raise PlanetrunError(
                f"{what} would take at least {needed / 2**30:,.0f} GB, and this machine has "
                f"{memory / 2**30:,.0f} GB. Lower {names}."
            )
