"""Push-T, with the 206 human demonstrations of Diffusion Policy (Chi et al., 2023)."""

import itertools
from pathlib import Path

import click
import gymnasium as gym
import numpy as np

import planetrun
from experiments.learning.job import ARMS, Job, needs

_FPS = 10


def make_env(camera: bool = False) -> gym.Env:
    """Observes the pusher's place, with the block's pose or with a 96x96 picture."""
    with needs(ARMS):
        import gym_pusht  # noqa: F401
    kind = "pixels_agent_pos" if camera else "state"
    return gym.make("gym_pusht/PushT-v0", obs_type=kind, disable_env_checker=True)


def record(camera: bool, rewards: bool, job: Job, out: Path) -> None:
    """Frames come from replaying the actions, so that they look as they will when scoring."""
    with make_env(camera) as env, planetrun.Recorder(out, fps=_FPS) as recorder:
        for states, actions in _demonstrations(job.data)[: job.demos]:
            if camera:
                recorder.reset(_place(env.unwrapped, states[0]))
            else:
                recorder.reset(states[0])
            # What followed the last action was not logged.
            for action, state in zip(actions[:-1], states[1:], strict=True):
                if camera:
                    seen, reward, *_ = env.unwrapped.step(action)
                else:
                    seen, reward = state, _reward(env.unwrapped, state) if rewards else None
                recorder.step(action, seen, reward if rewards else None)
            recorder.end()


def _demonstrations(path: Path) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each one's states `[T, 5]`, and the actions `[T, 2]` that were taken in them."""
    with needs(ARMS):
        import zarr
    try:
        log = zarr.open_group(path, mode="r")
        states, actions, ends = (
            log[x][:] for x in ("data/state", "data/action", "meta/episode_ends")
        )
    except (KeyError, OSError, ValueError) as error:
        raise click.ClickException(
            f"{path} is not Push-T's zarr ({error}). Give the unpacked folder "
            "pusht_cchi_v7_replay.zarr; docs/bench.md says where it is published."
        ) from None
    return [(states[a:b], actions[a:b]) for a, b in itertools.pairwise([0, *ends])]


def _reward(env: gym.Env, state: np.ndarray) -> float:
    """What the env pays in a logged state. This moves its bodies there."""
    _place(env, state)
    return min(1.0, env._get_coverage() / env.success_threshold)


def _place(env: gym.Env, state: np.ndarray) -> dict[str, np.ndarray]:
    """Starts an episode in a logged state, and returns its observation.

    The env's `reset_to_state` sets the angle last, which swings the block off its place. So it only
    puts the bodies where they do not touch, and leaves them at rest.
    """
    env.reset(options={"reset_to_state": np.array([64.0, 64.0, 256.0, 256.0, 0.0])})
    env.block.angle = float(state[4])
    for body, place in ((env.agent, state[:2]), (env.block, state[2:4])):
        body.position = place.tolist()
        env.space.reindex_shapes_for_body(body)
    return env.get_obs()
