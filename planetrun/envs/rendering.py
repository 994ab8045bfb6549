"""`env.render=fast`: cheap frames of dm_control, and cheap videos of Gymnasium's MuJoCo envs."""

import importlib
from typing import Any

import gymnasium as gym
import numpy as np

_PLAIN = {"shadow": False, "reflection": False}
_SHADOW_MAP = 256


class FastRendering(gym.Wrapper):
    """Draws coarsely, and with one camera for a whole episode.

    MuJoCo adds a light that casts shadows in a pass of its own. Without that pass, which would
    double the cost, textured surfaces such as the floor come out darker. With `brighten`, their
    textures make up for it.
    """

    def __init__(self, env: gym.Env, view: dict[str, int], brighten: bool) -> None:
        super().__init__(env)
        self._view = view
        self._camera: Any = None
        self._brightened: Any = None
        # Before any reset, so that every episode of every worker gets the same.
        self._gain = self._find_gain() if brighten else None

    def reset(self, **arguments: Any) -> Any:
        self._camera = None  # Some tasks rebuild their physics.
        return self.env.reset(**arguments)

    def render(self) -> Any:
        if self._camera is None:
            physics = self.get_wrapper_attr("physics")
            self._camera = _coarse_camera(physics, self._view, 0)
            if self._gain and physics.model is not self._brightened:
                _set_textures(physics, physics.model.tex_data * np.float32(self._gain))
                self._brightened = physics.model
        return self._camera.render(render_flag_overrides=_PLAIN).copy()  # It reuses its buffer.

    def _find_gain(self) -> float:
        """The factor on the textures that gives a plain frame the mean of a lit one."""
        physics = self.get_wrapper_attr("physics")
        camera = _coarse_camera(physics, self._view, _SHADOW_MAP)
        lit, plain = camera.render().mean(), camera.render(render_flag_overrides=_PLAIN).mean()
        textures = physics.model.tex_data.copy()
        _set_textures(physics, textures // 2)
        textured = 2 * (plain - camera.render(render_flag_overrides=_PLAIN).mean())
        _set_textures(physics, textures)
        return float(np.clip(1 + (lit - plain) / max(textured, 1), 1, 2))


def cheapen_video(env: gym.Env, side: int) -> None:
    """Call it before the first frame, and only if no model sees the frames.

    An agent that had learned from these would misread the env's own, which `act` is given.
    """
    # A maze or a kitchen holds the env that draws.
    for part in (env.unwrapped, *vars(env.unwrapped).values()):
        if renderer := getattr(part, "mujoco_renderer", None):
            model = renderer.model
            model.vis.quality.offsamples = model.vis.quality.shadowsize = 0
            model.mat_reflectance[:] = model.light_castshadow[:] = 0
            shrink = max(1, min(renderer.width, renderer.height) // (2 * side))
            renderer.width, renderer.height = renderer.width // shrink, renderer.height // shrink


def _coarse_camera(physics: Any, view: dict[str, int], shadow_map: int) -> Any:
    quality = physics.model.vis.quality
    quality.offsamples, quality.shadowsize = 0, shadow_map
    quality.numslices, quality.numstacks, quality.numquads = 12, 6, 1
    return importlib.import_module("dm_control.mujoco").Camera(physics, **view)


def _set_textures(physics: Any, values: np.ndarray) -> None:
    """Replaces every texture but the sky's, which no light falls on."""
    mujoco, model, contexts = importlib.import_module("mujoco"), physics.model, physics.contexts
    ends = model.tex_adr + model.tex_height * model.tex_width * model.tex_nchannel
    with contexts.gl.make_current() as context:
        for index in np.flatnonzero(model.tex_type != int(mujoco.mjtTexture.mjTEXTURE_SKYBOX)):
            place = slice(model.tex_adr[index], ends[index])
            model.tex_data[place] = np.minimum(values[place], 255).round()
            context.call(mujoco.mjr_uploadTexture, model.ptr, contexts.mujoco.ptr, index)
