"""What can be known of a run's policy without its env."""

from typing import Any

import numpy as np

from planetrun.analysis import judge, stillness, stored
from planetrun.control.controller import Controller
from planetrun.data.catalog import Catalog
from planetrun.model.trained import Trained
from planetrun.specs import Episode, Spec

_MOST_STEPS = 200


def appraise(trained: Trained, catalog: Catalog, count: int) -> dict[str, Any] | None:
    """The `policy` of `visualize --json`. None without a policy, or a way to doubt it."""
    _, settings, spec, networks, _ = trained
    if not ((spec.reward and networks.ensemble) or networks.world.behaviour):
        return None
    controller, judging = Controller(networks, settings, spec), judge.Judge(trained, catalog)
    chosen, logs = [], []
    for episode in stored.read(catalog, judging.held_out, count):
        start = {key: x[: _MOST_STEPS + 1] for key, x in episode.items() if x.ndim}
        chosen.append(_followed(controller, spec, start))
        logs.append(judging.trajectory(start))
    return {
        "agreement": judging.stillness.agreement(np.concatenate(chosen), logs) if logs else None,
        "held_out_episodes": len(logs),
        **judging.verdict(controller, count),
    }


def describe(policy: dict[str, Any]) -> list[str]:
    agrees = "unknown, without held-out episodes whose actions vary"
    if policy["agreement"] is not None:
        agrees = (
            f"{policy['agreement']:.2f} in {policy['held_out_episodes']} episodes, where standing "
            "still gets 0 and the same actions get 1"
        )
    return [
        f"The policy was not run in an env. In its own model: {judge.sentence(policy)}",
        f"Its agreement with held-out actions: {agrees}.",
    ]


def _followed(controller: Controller, spec: Spec, episode: Episode) -> np.ndarray:
    """What the policy would do at each of an episode's rows but the last, as `[T, K]` columns."""
    logged = spec.action.encode(episode["action"])
    logged[0], memory, chosen = 0, None, []
    for t in range(len(logged) - 1):
        rows = {key: episode[key][t : t + 1] for key in spec.observations}
        action, memory = controller(rows, logged[t : t + 1], memory)
        chosen.append(action[0])
    return stillness.columns(spec.action, spec.action.decode(np.stack(chosen)))
