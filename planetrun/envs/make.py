"""Builds the Gymnasium env that a name stands for."""

import contextlib
import importlib
import importlib.util
import inspect
import io
import os
import sys
import types
from pathlib import Path
from typing import Any

import gymnasium as gym
from absl import logging

from planetrun.config.settings import EnvSettings
from planetrun.envs import gl
from planetrun.envs.rendering import FastRendering, cheapen_video
from planetrun.errors import PlanetrunError, missing_extra

# By the start of the name. PlaNet's tasks have its values, and the quadruped has DrQ-v2's.
_ACTION_REPEATS = {
    "dm_control/cartpole-": 8,
    "dm_control/finger-": 2,
    "dm_control/quadruped-": 2,
    "dm_control/walker-": 2,
    "dm_control/": 4,
    "ALE/": 4,
    "Pendulum-": 2,
    "MountainCar": 4,
}


def default_action_repeat(name: str) -> int:
    name = name.rpartition(":")[2]
    return next((n for start, n in _ACTION_REPEATS.items() if name.startswith(start)), 1)


def warn_of_assumed_repeat(asked: EnvSettings, filled: EnvSettings) -> None:
    """Call it where an env meets logs that do not say how long their steps were."""
    if asked.action_repeat is None and filled.action_repeat != 1:
        logging.warning(
            "Each action is held for %s steps of %s, and the logs do not say that theirs were. If "
            "they were not, set env.action_repeat, or the model will misjudge every motion.",
            filled.action_repeat,
            filled.name,
        )


def default_camera(name: str) -> int:
    """The camera of published results. The quadruped is a speck in its first one."""
    return 2 if name.rpartition(":")[2].startswith("dm_control/quadruped-") else 0


def draws_fast(settings: EnvSettings) -> bool:
    """Whether its frames come from `FastRendering`."""
    name = str(settings.name).rpartition(":")[2]
    return name.startswith("dm_control/") and settings.render == "fast"


def make(settings: EnvSettings, render: bool) -> gym.Env:
    """Builds the env, able to give `rgb_array` frames if `render` is set and it supports them."""
    name = str(settings.name)
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    module, _, name = name.rpartition(":")
    if name.startswith("dm_control/"):
        return _make_dm_control(name, settings, render)
    if name.startswith("ALE/"):
        return _make_atari(name, settings)
    if module:
        factory = getattr(_import_user_module(module, render), name, None)
        _mend_robotics()
        if callable(factory):
            return _call_factory(factory, settings, render)
        if name not in gym.registry and (old := _old_gym_with(name)):
            # From 0.26 on, when `seed` was removed, it takes the render mode here.
            mode = {"render_mode": "rgb_array"} if render and not hasattr(old.Env, "seed") else {}
            return old.make(name, **(mode | settings.kwargs))
    env = _make_registered(name, settings, render)
    # A user's own env might compute its state from frames.
    known = module in ("", "gymnasium_robotics")
    if known and render and settings.obs == "state" and settings.render == "fast":
        cheapen_video(env, max(settings.image_size or (64, 64)))
    return env


def _import_user_module(module: str, render: bool) -> Any:
    sys.path.insert(0, str(Path.cwd()))
    if render and importlib.util.find_spec("mujoco"):
        # The module may import MuJoCo, which picks its backend then. It may as well not need one.
        with contextlib.suppress(PlanetrunError):
            gl.choose_backend()
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name == "gymnasium_robotics":
            raise missing_extra(module, "robotics") from None
        raise PlanetrunError(
            f"Cannot import {module}: {error}. Install it, or run planetrun from the directory "
            "that holds it. --env takes module:Class, without .py."
        ) from None


def _mend_robotics() -> None:
    """Lets Fetch, Hand and Kitchen envs run on MuJoCo 3.12 and later.

    There, joint types no longer equal NumPy's integers, which gymnasium-robotics 1.4 asserts.
    Holding MuJoCo back instead would change the pixels that dm_control's runs were trained on.
    """
    if "gymnasium_robotics" in sys.modules:
        mujoco = importlib.import_module("mujoco")
        joints = {name: int(value) for name, value in mujoco.mjtJoint.__members__.items()}
        view = types.SimpleNamespace(**vars(mujoco) | {"mjtJoint": types.SimpleNamespace(**joints)})
        vars(importlib.import_module("gymnasium_robotics.utils.mujoco_utils"))["mujoco"] = view


def _old_gym_with(name: str) -> Any:
    """OpenAI's `gym` package, if the user's module has imported it and it knows the id."""
    old = sys.modules.get("gym")
    registry = old.envs.registry if old else {}
    return old if name in getattr(registry, "env_specs", registry) else None


def _draws(creator: Any, if_unknown: bool = False) -> bool:
    """Whether it lists `rgb_array`. Functions and Wrapper classes have no list until called."""
    metadata = getattr(creator, "metadata", None)
    if not isinstance(metadata, dict):
        return if_unknown
    return "rgb_array" in (metadata.get("render_modes") or ())


def _call_factory(factory: Any, settings: EnvSettings, render: bool) -> gym.Env:
    kwargs = dict(settings.kwargs)
    signature = inspect.signature(factory)
    open_ended = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
    if render and ("render_mode" in signature.parameters or (open_ended and _draws(factory))):
        kwargs.setdefault("render_mode", "rgb_array")
    try:
        signature.bind(**kwargs)
    except TypeError as error:
        raise PlanetrunError(
            f"Cannot call {settings.name}: {error}. Pass its arguments as "
            "--set env.kwargs.NAME=VALUE."
        ) from None
    return factory(**kwargs)


def _make_registered(name: str, settings: EnvSettings, render: bool) -> gym.Env:
    if name not in gym.registry and importlib.util.find_spec("gymnasium_robotics"):
        if render:
            with contextlib.suppress(PlanetrunError):
                gl.choose_backend()
        with contextlib.redirect_stderr(io.StringIO()):  # It prints release notes when imported.
            importlib.import_module("gymnasium_robotics")
        _mend_robotics()
    if render and "mujoco" in str(getattr(gym.registry.get(name), "entry_point", "")):
        gl.choose_backend()
    return _gym_make(name, render, **settings.kwargs)


def _gym_make(name: str, render: bool, **kwargs: Any) -> gym.Env:
    try:
        entry = gym.spec(name).entry_point
        creator = gym.envs.registration.load_env_creator(entry) if isinstance(entry, str) else entry
        if render and _draws(creator, if_unknown=True):
            kwargs.setdefault("render_mode", "rgb_array")
        return gym.make(name, disable_env_checker=True, **kwargs)
    except gym.error.DependencyNotInstalled as error:
        raise PlanetrunError(f"{name} needs another package: {error}") from None
    except gym.error.Error as error:
        raise PlanetrunError(
            f"Unknown env {name}. {error} --env takes a Gymnasium id (Pendulum-v1), "
            "dm_control/DOMAIN-TASK-v0, ALE/GAME-v5 or module:Class. Goal envs need the "
            "'robotics' extra."
        ) from None


def _make_dm_control(name: str, settings: EnvSettings, render: bool) -> gym.Env:
    if not all(map(importlib.util.find_spec, ("dm_control", "shimmy"))):
        raise missing_extra(name, "dmc")
    if render:
        gl.choose_backend()
    else:
        os.environ["MUJOCO_GL"] = "off"
    logging.set_verbosity(logging.ERROR)  # MuJoCo warns of deprecations in dm_control's own models.
    importlib.import_module("shimmy")
    height, width = settings.image_size or (64, 64)
    camera = default_camera(name) if settings.camera is None else settings.camera
    view = {"height": height, "width": width, "camera_id": camera}
    env = _gym_make(name, render, render_kwargs=view, **settings.kwargs)
    if not render:
        # Tasks with a terrain upload it if there are GL contexts, and make them by asking.
        physics = env.get_wrapper_attr("physics")
        physics.__class__ = type("Physics", (type(physics),), {"contexts": None})
    elif draws_fast(settings):
        return FastRendering(env, view, brighten=settings.revision > 1)
    return env


def _make_atari(name: str, settings: EnvSettings) -> gym.Env:
    if not all(map(importlib.util.find_spec, ("ale_py", "cv2"))):
        raise missing_extra(name, "atari")
    ale = importlib.import_module("ale_py")
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
    height, width = settings.image_size or (84, 84)
    return gym.wrappers.AtariPreprocessing(
        _gym_make(name, False, **{**settings.kwargs, "frameskip": 1}),
        frame_skip=settings.action_repeat or default_action_repeat(name),
        screen_size=(width, height),
    )
