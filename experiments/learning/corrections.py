"""One round of corrections on a Meta-World task of the bench, with its expert as the person.

    python -m experiments.learning.corrections pick-place RUN runs/corrected

RUN is the bench's run on that task. Its policy plays new starts, and the scripted expert takes over
for a while whenever the two disagree. A new run learns from the demonstrations and those episodes,
and is scored from the bench's starts.
"""

import argparse
from pathlib import Path

import numpy as np

import planetrun
from experiments.learning.job import prepared
from experiments.learning.play import Policy, play
from experiments.learning.tasks import TASKS, arm
from planetrun.rundir import RunDir

EPISODES, FIRST_SEED = 30, 500  # No demonstration and no scored episode has these starts.
DISAGREEMENT, TAKEOVER = 0.3, 12  # In one of the actions' columns, which span -1..1; steps.


def correct(task: str, policy: Policy, out: Path) -> None:
    with arm.Arm(task, camera=True) as env, planetrun.Recorder(out) as recorder:
        expert = arm.expert(task)
        for seed in range(FIRST_SEED, FIRST_SEED + EPISODES):
            observation, _ = env.reset(seed=seed)
            recorder.reset(observation)
            policy.reset()
            left, succeeded, late = 0, False, False
            while not (succeeded or late):
                wanted = expert(env.state)
                if not left:
                    action = policy.act(observation)
                    left = TAKEOVER * (np.abs(action - wanted).max() > DISAGREEMENT)
                taken_over = bool(left)
                if taken_over:
                    action, left = wanted, left - 1
                    policy.reset()  # What remains of its chunk is out of date.
                observation, _, _, late, info = env.step(action)
                recorder.step(action, observation, intervention=taken_over)
                succeeded = info["is_success"]
            recorder.end(success=succeeded)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["pick-place", "door-open", "assembly"])
    parser.add_argument("run", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    task, (settings, _) = TASKS[f"metaworld-{args.task}-demos"], RunDir(args.run).read_config()
    corrections = args.out / "corrections"
    args.out.mkdir(parents=True, exist_ok=True)
    prepared(corrections, lambda out: correct(args.task, planetrun.load(args.run), out))
    agent = planetrun.train(
        args.out / "run",
        data=[*settings.data.directories, corrections],
        steps=settings.train.steps,
        seed=settings.seed,
    )
    with task.make_env() as env:
        seeds = range(task.first_seed, task.first_seed + task.episodes)
        figures = play(agent, env, seeds, task.measure)
    print(f"After corrections: {figures['success_rate']:.0%} success on {len(seeds)} episodes.")


if __name__ == "__main__":
    main()
