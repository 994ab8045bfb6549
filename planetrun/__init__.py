"""planetrun learns a world model from episodes and acts by planning in it.

The names in `__all__`, and what docs/python.md shows of the objects they return, are the public
interface. Submodules are not.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

# Importing a package binds its name here, so this one must come before the function `train`.
import planetrun.train  # noqa: F401
from planetrun.errors import PlanetrunError

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

    from planetrun.agent.prediction import Objective
    from planetrun.agent.public import Agent
    from planetrun.data.env_recording import RecordEpisodes
    from planetrun.data.recording import Recorder
    from planetrun.evaluate.model_env import ModelEnv

__all__ = ["ModelEnv", "PlanetrunError", "RecordEpisodes", "Recorder", "load", "train"]


def load(
    run: str | os.PathLike[str],
    *,
    checkpoint: str = "latest",
    objective: Objective | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Agent:
    """Loads a run's agent. It needs neither episodes nor a simulator.

    Args:
        run: The `--logdir` of a `planetrun train`.
        checkpoint: "latest", or "best" for the weights with the best evaluation.
        objective: Scores imagined futures, in place of the predicted return.
        settings: Changes by dotted name, such as `{"planner.method": "policy"}`.
    """
    from planetrun.remote import urls_in_errors
    from planetrun.runtime import import_tensorflow

    import_tensorflow()
    from planetrun.agent.public import Agent
    from planetrun.config import resolve, unused
    from planetrun.loading import load_trained

    given = resolve.nest(settings or {})
    unused.refuse("planetrun.load", given)
    with urls_in_errors():
        return Agent(load_trained(run, checkpoint, given), objective)


def train(
    logdir: str | os.PathLike[str],
    *,
    env: str | None = None,
    data: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] = (),
    demos: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] = (),
    init: str | os.PathLike[str] | None = None,
    steps: int | None = None,
    env_steps: int | None = None,
    obs: str | None = None,
    preset: str | None = None,
    seed: int | None = None,
    config: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    strategy: str = "auto",
    tpu: str | bool | None = None,
    profile: bool = False,
) -> Agent:
    """Trains or resumes a run as `planetrun train` does, and returns its agent.

    The keywords are that command's flags, with `settings` by dotted name in place of `--set`.
    Ctrl-C saves the run, and then raises KeyboardInterrupt.
    """
    if not isinstance(env, str | None):
        raise PlanetrunError(
            "env takes a name, such as 'Pendulum-v1' or 'my_module:MyEnv', so that workers and "
            "later commands can build it again."
        )
    from planetrun import interrupts, progress, remote, runtime
    from planetrun.config import resolve
    from planetrun.rundir import RunDir

    flags = {"env": env, "steps": steps, "env_steps": env_steps, "obs": obs, "preset": preset}
    flags_of_paths = {
        "data": [data] if isinstance(data, str | os.PathLike) else data,
        "demos": [demos] if isinstance(demos, str | os.PathLike) else demos,
        "init": init,
        "config": config and remote.fetched(config),
    }
    given = resolve.of_flags(
        {**flags, **flags_of_paths, "seed": seed}, resolve.nest(settings or {})
    )
    spent, tpu_name = runtime.own_usage().cpu_seconds, "local" if tpu is True else tpu or None
    runtime.import_tensorflow()
    from planetrun.train import setup

    with (
        interrupts.deferred_signals() as stop,
        progress.logging_beside_bars(),
        remote.urls_in_errors(),
    ):
        setup.train(RunDir(logdir), given, stop, strategy, tpu_name, profile, spent)
    return load(logdir)


def __getattr__(name: str) -> Any:
    if name == "ModelEnv":
        from planetrun.runtime import import_tensorflow

        import_tensorflow()
        from planetrun.evaluate.model_env import ModelEnv

        return ModelEnv
    if name == "Recorder":
        from planetrun.data.recording import Recorder

        return Recorder
    if name == "RecordEpisodes":
        from planetrun.data.env_recording import RecordEpisodes

        return RecordEpisodes
    raise AttributeError(f"module 'planetrun' has no attribute {name!r}")
