"""Makes logs of four qualities from a dm_control task, as pixels.

    python -m experiments.learning.qualities dm_control/walker-walk-v0 runs/walker-logs

A teacher learns from state. `medium` is what it plays once it first returns 400, and `expert` what
it plays at 800, or after 100k steps. `mixed` has equal shares of random episodes, the medium
teacher's, and that teacher's under strong noise.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np

import planetrun
from planetrun.agent.runner import Runner
from planetrun.config.settings import EnvSettings
from planetrun.data import episode, rollout
from planetrun.data.store import Record, Store
from planetrun.envs.workers import Workers
from planetrun.loading import load_trained

EPISODES, MEDIUM, EXPERT = 30, 400, 800
USUAL, STRONG = rollout.Noise(0.15), rollout.Noise(1.0)
TOTALS = np.geomspace(4000, 100_000, 16).round(-3).astype(int).tolist()


class School:
    """Envs that give the teacher its state, and the logs their pixels."""

    def __init__(self, workers: Workers, out: Path) -> None:
        self._workers, self._out = workers, out
        self._totals, self._seeds = iter(TOTALS), itertools.count(10**6)
        self._env = workers.describe().settings.model_copy(update={"obs": "pixels"})
        with Workers(self._env, 1) as camera:
            self._spec = camera.describe().spec

    def teacher(self, level: float) -> Runner:
        run, repeat = self._out / "teacher", {"env.action_repeat": self._env.action_repeat}
        for total in self._totals:
            planetrun.train(run, env=self._env.name, obs="state", env_steps=total, settings=repeat)
            _, _, spec, agent, _ = load_trained(run)
            teacher = Runner(agent.policy(), spec)
            if np.mean([episode.score(x) for x in self._play(teacher, USUAL, 2)]) >= level:
                break
        return teacher

    def write(self, name: str, *shares: tuple[Runner | None, rollout.Noise]) -> None:
        store = Store(self._out / name)
        store.create(Record(env=self._env, spec=self._spec))
        state = self._workers.describe().spec.keys("vector")
        played = [x for share in shares for x in self._play(*share, EPISODES // len(shares))]
        for number, found in enumerate(played):
            store.add(number, {key: x for key, x in found.items() if key not in state})
        print(f"{name}: a mean return of {np.mean(list(map(episode.score, played))):.0f}")

    def _play(self, policy: Runner | None, noise: rollout.Noise, count: int) -> list[dict]:
        seeds = list(itertools.islice(self._seeds, count))
        return [x for _, x in rollout.play(self._workers, policy, seeds, noise)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env")
    parser.add_argument("out", type=Path)
    parser.add_argument("--action-repeat", type=int)
    args = parser.parse_args()
    env = EnvSettings(name=args.env, obs="both", action_repeat=args.action_repeat)
    with Workers(env, 2) as workers:
        school, random = School(workers, args.out), (None, rollout.NO_NOISE)
        school.write("random", random)
        medium = school.teacher(MEDIUM)
        school.write("medium", (medium, USUAL))
        school.write("mixed", random, (medium, USUAL), (medium, STRONG))
        school.write("expert", (school.teacher(EXPERT), USUAL))


if __name__ == "__main__":
    main()
