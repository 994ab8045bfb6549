"""What can be known of a run's policy without its env."""

from typing import Any

import numpy as np

from planetrun.agent.interface import NoPolicy, Trained
from planetrun.agent.runner import Runner
from planetrun.data.catalog import Catalog
from planetrun.evaluate import judge, stillness, stored
from planetrun.specs import Episode, Spec, task_of

_MOST_STEPS = 200


def evaluate(
    trained: Trained, catalog: Catalog, count: int, task: str | None
) -> judge.Verdict | None:
    """The `policy` of `visualize --json`. None without a policy, or a measure of uncertainty."""
    spec = trained.spec
    try:
        runner = Runner(trained.agent.policy(), spec)
    except NoPolicy:
        return None
    judging = judge.Judge(trained, catalog, task)
    if not judging.has_uncertainty:
        return None
    chosen, logs, wanted = [], [], set(stored.of_task(catalog, spec, task))
    # A policy that leaves failed episodes out should not agree with them.
    names = [x for x in judging.held_out if x in wanted]
    good = [x for x in names if catalog.episodes[x].success is not False]
    for episode in stored.read(catalog, good or names, count):
        if runner.needs_task:
            runner.assign(task_of(episode))
        start = {key: x[: _MOST_STEPS + 1] for key, x in episode.items() if x.ndim}
        chosen.append(_followed(runner, spec, start))
        logs.append(judging.trajectory(start))
    figures, gif = judging.verdict(runner, count)
    agreement = {
        "agreement": judging.stillness.agreement(np.concatenate(chosen), logs) if logs else None,
        "held_out_episodes": len(logs),
    }
    return judge.Verdict(agreement | figures, gif)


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


def _followed(runner: Runner, spec: Spec, episode: Episode) -> np.ndarray:
    """What the policy would do at each of an episode's rows but the last, as `[T, K]` columns."""
    logged = spec.action.encode(episode["action"])
    logged[0], memory, chosen = 0, None, []
    for t in range(len(logged) - 1):
        rows = {key: episode[key][t : t + 1] for key in spec.observations}
        action, memory = runner(rows, logged[t : t + 1], memory)
        chosen.append(action[0])
    return stillness.columns(spec.action, spec.action.decode(np.stack(chosen)))
