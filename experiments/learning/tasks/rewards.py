"""Tasks that are learned online, from rewards."""

import dataclasses
import importlib
import json
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

import click
import gymnasium as gym

from experiments.learning.job import EXTRAS, Figures, Job, command, needs, prepared, train
from experiments.learning.play import play

_STEPS = 100_000
_PUBLISHED = Path(__file__).parents[1] / "results" / "published.toml"


@dataclasses.dataclass(frozen=True)
class Rewards:
    name: str  # As published.toml has it.
    env: str
    obs: str
    kwargs: Mapping[str, str] = dataclasses.field(default_factory=dict)
    action_repeat: int | None = None
    episodes: int = 10

    screening: ClassVar = {"steps": 30_000, "episodes": 5}
    data: ClassVar = None
    options: ClassVar = ()

    @property
    def baselines(self) -> tuple[str, ...]:
        return ("sac",) if self.obs == "state" else ("published",)

    def measure_job(self, job: Job) -> Figures:
        if job.agent == "published":
            return self._published()
        return self._planetrun(job) if job.agent == "planetrun" else self._sac(job)

    def _flags(self) -> list[str]:
        flags = [f"--env={self.env}", f"--obs={self.obs}"]
        flags += [f"--set=env.kwargs.{key}={value}" for key, value in self.kwargs.items()]
        return flags + [f"--set=env.action_repeat={self.action_repeat}"] * bool(self.action_repeat)

    def _planetrun(self, job: Job) -> Figures:
        cost = train(job, *self._flags(), f"--env-steps={job.steps or _STEPS}")
        scoring = f"--episodes={job.episodes}", f"--seed={job.seed}", "--json"
        scored = json.loads(command("visualize", job.run, *scoring))
        settings = tomllib.loads((job.run / "config.toml").read_text("utf-8"))
        return cost | {
            "action_repeat": settings["env"]["action_repeat"],
            "measure": "return",
            "score": scored["mean_return"],
            "success_rate": scored["any_success_rate"],
            "episodes": len(scored["returns"]),
            "scores": scored["returns"],
        }

    def _sac(self, job: Job) -> Figures:
        if any(not x.startswith("env.action_repeat=") for x in job.settings):
            raise click.ClickException("SAC takes no --set but env.action_repeat=N.")
        with self._vector_env() as env:
            repeat = self._action_repeat(job)
            from experiments.learning.baselines import sac  # It imports TensorFlow.

            agent, cost = sac.train(
                env, repeat, job.steps or _STEPS, job.seed, job.folder / "sac.npz"
            )
            # The starts that `planetrun visualize --seed` plays, as docs/formats.md gives them.
            seeds = [2**31 + (1000003 * job.seed + n) % 2**31 for n in range(job.episodes)]
            return cost | {"action_repeat": repeat} | play(agent, env, seeds, "return", repeat)

    def _action_repeat(self, job: Job) -> int:
        """Asks planetrun, so that the baseline follows a change of its default."""
        flags = *self._flags(), *(f"--set={x}" for x in job.settings), "--episodes=1", "--workers=1"
        prepared(job.folder / "random", lambda out: command("collect", *flags, f"--out={out}"))
        return json.loads(command("inspect", job.folder / "random", "--json"))["action_repeat"]

    def _vector_env(self) -> gym.Env:
        if ":" in self.env:
            module, name = self.env.split(":")
            return getattr(importlib.import_module(module), name)(**self.kwargs)
        os.environ["MUJOCO_GL"] = "off"
        with needs(EXTRAS):
            importlib.import_module("dm_control")
            importlib.import_module("shimmy")
        return gym.wrappers.FlattenObservation(gym.make(self.env, disable_env_checker=True))

    def _published(self) -> Figures:
        """Other agents' returns at 100k steps, with a clean camera. The score is the highest."""
        agents = tomllib.loads(_PUBLISHED.read_text("utf-8"))[self.obs]
        found = {
            agent: scores[self.name] for agent, scores in agents.items() if self.name in scores
        }
        return {"measure": "return", "score": max(found.values()), "published": found}
