"""`planetrun collect --policy RUN`: a collector apart from the learner."""

import time
from pathlib import Path

from absl import logging

from planetrun import checkpoint_files, variables
from planetrun.agent.runner import Runner
from planetrun.config import schedules
from planetrun.config.resolve import Overrides
from planetrun.data import collect, rollout
from planetrun.data.store import Store
from planetrun.errors import PlanetrunError
from planetrun.loading import load_trained
from planetrun.rundir import RunDir

# How long `--follow` gives a trainer that was started at the same time to save a checkpoint.
_PATIENCE_SECONDS = 300


def collect_with_run(
    out: Path, policy: str, given: Overrides, episodes: int | None, follow: bool, task: str | None
) -> int:
    """Collects with a run's planner and its exploration noise. Returns how many it added."""
    run = RunDir(policy)
    if follow and not checkpoint_files.steps(run.checkpoints):
        logging.info("Waiting up to %d s for a checkpoint in %s.", _PATIENCE_SECONDS, run.path)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not checkpoint_files.steps(run.checkpoints) and time.monotonic() < deadline:
            time.sleep(0.5)
    given = dict(given)
    seed = given.pop("seed", None)  # Of the episodes here, so it need not be the run's.
    _, settings, spec, agent, step = load_trained(run.path, given=given)
    settings = settings.model_copy(update={"seed": settings.seed if seed is None else seed})
    if not settings.env.name:
        raise PlanetrunError(f"{run.path} does not know its env. Pass --env.")
    runner = Runner(agent.policy(), spec).assign(task)

    def next_policy() -> tuple[rollout.Policy, float]:
        nonlocal step
        if follow and checkpoint_files.steps(run.checkpoints)[:1] != [step]:
            newest = load_trained(run.path)
            variables.copy(newest.agent.weights(), agent.weights())
            step = newest.step
            logging.info("Following checkpoint %d.", step)
        scheduled = settings.explore.schedule != "constant"
        rows = run.read_metrics() if scheduled else []
        env_steps = rows[-1]["env_steps"] if rows else 0
        return runner, schedules.exploration_rate(settings.explore, spec.action.discrete, env_steps)

    with collect.start_workers(settings.env, episodes) as workers:
        runner.action_spec = workers.describe().actions_for(spec, settings)
        return collect.collect(Store(out), workers, settings, episodes, next_policy, task)
