"""Small tasks behind the nuisances of a real camera, cheap enough to screen a design on.

    planetrun train --env experiments.learning.scenes:Scene --set env.kwargs.name=decoys \\
        --logdir runs/a

`env.kwargs.clean=true` gives the same task, from the same starts, on a plain background.
"""

from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from PIL import Image

SIDE, STEPS = 64, 50
# The centre of each pixel, as x + iy in -1..1. Every position in this file is such a number.
_AXIS = np.linspace(-1, 1, SIDE, dtype=np.float32)
PIXELS = _AXIS[None] + 1j * _AXIS[:, None]

Colour = tuple[float, float, float]
# A signed distance `[SIDE, SIDE]`, negative inside, and its paint.
Shape = tuple[np.ndarray, Colour]


def disc(centre: complex, radius: float) -> np.ndarray:
    return np.abs(PIXELS - np.complex64(centre)) - radius


def square(centre: complex, radius: float) -> np.ndarray:
    offset = PIXELS - np.complex64(centre)
    return np.maximum(np.abs(offset.real), np.abs(offset.imag)) - radius


def rod(start: complex, end: complex, radius: float) -> np.ndarray:
    offset, along = PIXELS - np.complex64(start), np.complex64(end - start)
    return np.abs(offset - np.clip((offset / along).real, 0, 1) * along) - radius


def _anywhere(rng: np.random.Generator, reach: float) -> complex:
    return complex(*rng.uniform(-reach, reach, 2))


def _within(z: complex, reach: float) -> complex:
    return complex(*np.clip([z.real, z.imag], -reach, reach))


class Slide:
    """A blue square, whose velocity is the action, must reach an orange disc."""

    actions, near = 2, 0.12

    def __init__(self, rng: np.random.Generator) -> None:
        self.body, self.goal = _anywhere(rng, 0.85), _anywhere(rng, 0.7)

    def move(self, action: np.ndarray) -> None:
        self.body = _within(self.body + 0.09 * complex(*action), 0.9)

    def miss(self) -> float:
        return abs(self.body - self.goal)

    def wish(self) -> complex:
        """The step that an expert would take, at any speed."""
        return self.goal - self.body

    def shapes(self) -> list[Shape]:
        return [
            (disc(self.goal, 0.12), (1, 0.55, 0.1)),
            (square(self.body, 0.09), (0.1, 0.25, 0.95)),
        ]


class Glide(Slide):
    """A white puck, which the action accelerates, must stop on a purple square."""

    speed = 0j

    def move(self, action: np.ndarray) -> None:
        before = self.body
        self.body = _within(before + 0.7 * self.speed + 0.035 * complex(*action), 0.9)
        self.speed = self.body - before

    def shapes(self) -> list[Shape]:
        return [(square(self.goal, 0.1), (0.6, 0.1, 0.7)), (disc(self.body, 0.09), (1, 1, 1))]


class Arm:
    """Two joints, whose velocities are the action, must bring a tip to a dot of three pixels."""

    actions, near = 2, 0.12

    def __init__(self, rng: np.random.Generator) -> None:
        self.angles = rng.uniform([-np.pi, 0.4], [np.pi, 2.6])
        self.goal = rng.uniform(0.35, 0.8) * np.exp(2j * np.pi * rng.random())

    def move(self, action: np.ndarray) -> None:
        self.angles = np.clip(self.angles + 0.2 * action, [-np.inf, 0.2], [np.inf, 2.8])

    def state(self) -> list[complex]:
        return [*np.cumsum(0.45 * np.exp(1j * np.cumsum(self.angles))), self.goal]

    def miss(self) -> float:
        return abs(self.state()[1] - self.goal)

    def shapes(self) -> list[Shape]:
        elbow, tip, goal = self.state()
        return [
            (rod(0, elbow, 0.05), (0.85, 0.85, 0.8)),
            (rod(elbow, tip, 0.04), (0.1, 0.1, 0.12)),
            (disc(goal, 0.05), (0.1, 0.95, 0.9)),
        ]


class Swing:
    """A dark rod, too heavy to lift at once, must be swung upright."""

    actions, near = 1, 0.3

    def __init__(self, rng: np.random.Generator) -> None:
        self.angle, self.speed = rng.uniform(-np.pi, np.pi), 0.0

    def move(self, action: np.ndarray) -> None:
        self.speed = 0.98 * self.speed + 0.08 * np.sin(self.angle) + 0.05 * action[0]
        self.angle += self.speed

    def state(self) -> list[complex]:
        return [-1j * np.exp(1j * self.angle)]

    def miss(self) -> float:
        return abs(self.state()[0] + 1j)

    def shapes(self) -> list[Shape]:
        return [(rod(0, 0.6 * self.state()[0], 0.05), (0.05, 0.2, 0.15))]


class Chase(Slide):
    """A black disc must stay on a pink one that circles."""

    def move(self, action: np.ndarray) -> None:
        super().move(action)
        self.goal *= np.exp(0.05j)

    def shapes(self) -> list[Shape]:
        return [(disc(self.goal, 0.11), (1, 0.4, 0.7)), (disc(self.body, 0.08), (0, 0, 0))]


class Push(Slide):
    """A blue disc must go round a red one, by either side, and push it on to an orange one."""

    _TOUCH = 0.22

    def __init__(self, rng: np.random.Generator) -> None:
        self.body = self.goal = self.puck = 0j
        while min(abs(self.puck - self.body), self.miss()) < 0.35:
            self.body, self.puck, self.goal = (_anywhere(rng, reach) for reach in (0.85, 0.5, 0.6))

    def move(self, action: np.ndarray) -> None:
        super().move(action)
        offset = self.puck - self.body
        if abs(offset) < self._TOUCH:
            self.puck = _within(self.body + self._TOUCH * np.exp(1j * np.angle(offset)), 0.9)

    def miss(self) -> float:
        return abs(self.puck - self.goal)

    def wish(self) -> complex:
        if self.miss() < 0.04:
            return 0j
        behind = (self.puck - self.goal) / self.miss()
        aside = np.angle((self.body - self.puck) / behind)
        if abs(aside) < 0.35:
            return self.puck + behind * (self._TOUCH - min(0.06, self.miss())) - self.body
        turned = np.exp(1j * (aside - np.clip(aside, -0.5, 0.5)))
        return self.puck + behind * turned * (self._TOUCH + 0.06) - self.body

    def shapes(self) -> list[Shape]:
        return [
            (disc(self.goal, 0.12), (1, 0.7, 0.1)),
            (disc(self.puck, 0.13), (0.8, 0.1, 0.1)),
            (disc(self.body, 0.09), (0.1, 0.25, 0.95)),
        ]


class Roam(Slide):
    """The square alone, for goals that only a picture gives."""

    def shapes(self) -> list[Shape]:
        return super().shapes()[1:]


class Maze(Roam):
    """A wall runs down the middle, and leaves a gap at the bottom."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.body = self.goal = 0j
        while self.walled(self.body):
            super().__init__(rng)

    @staticmethod
    def walled(place: complex) -> bool:
        return abs(place.real) < 0.14 and place.imag < 0.44

    def move(self, action: np.ndarray) -> None:
        for along in np.diag(action):
            before = self.body
            super().move(along)
            self.body = before if self.walled(self.body) else self.body

    def shapes(self) -> list[Shape]:
        return [(rod(-1j, 0.3j, 0.05), (0.1, 0.1, 0.1)), *super().shapes()]


class Pose(Arm):
    """The arm alone. Its tip is the body that must get to where a picture has it."""

    @property
    def body(self) -> complex:
        return self.state()[1]

    def shapes(self) -> list[Shape]:
        return super().shapes()[:2]


class Setup(NamedTuple):
    task: type
    nuisances: tuple[str, ...]


TUNED = {
    "decoys": Setup(Slide, ("decoys", "noise")),
    "backdrops": Setup(Slide, ("backdrop", "light")),
    "scroll": Setup(Swing, ("backdrop", "scroll")),
    "shaky": Setup(Arm, ("texture", "shake", "noise")),
}
# No design is chosen by these.
UNTUNED = {
    "fence": Setup(Glide, ("texture", "fence", "light", "noise")),
    "street": Setup(Chase, ("backdrop", "scroll", "decoys", "shake")),
}
_ROOM = ("texture", "light", "noise", "decoys")
# For learning from logs, and for goals.
LOGGED = {
    "room": Setup(Slide, _ROOM),
    "push": Setup(Push, ()),
    "roam": Setup(Roam, _ROOM),
    "maze": Setup(Maze, ()),
    "pose": Setup(Pose, ("texture", "light", "noise")),
}
# Radius and colour. The first two are near `Slide`'s own colours.
_DECOYS = ((0.1, (0.2, 0.6, 0.9)), (0.08, (0.9, 0.8, 0.3)), (0.14, (0.3, 0.8, 0.3)))


def _blotches(rng: np.random.Generator, count: int) -> np.ndarray:
    coarse = Image.fromarray(rng.integers(60, 190, (count, count, 3), np.uint8))
    return np.asarray(coarse.resize((SIDE, SIDE), Image.BICUBIC), np.float32) / 255


class Scene(gym.Env):
    """The reward is minus the distance that is left, and success is ending within reach."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    observation_space = gym.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)

    def __init__(self, name: str, clean: bool = False, render_mode: str | None = None) -> None:
        self._kind, nuisances = (TUNED | UNTUNED | LOGGED)[name]
        self._nuisances = () if clean else nuisances
        self.action_space = gym.spaces.Box(-1, 1, (self._kind.actions,), np.float32)
        self.render_mode = render_mode

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.task, self._time = self._kind(self.np_random), 0
        # Its own stream, so that a clean scene has the same starts.
        rng = self._rng = np.random.default_rng(self.np_random.integers(2**32))
        self._floor = np.full((SIDE, SIDE, 3), 0.5, np.float32)
        if "texture" in self._nuisances:
            self._floor = (self._floor + _blotches(np.random.default_rng(0), 20)) / 2
        if "backdrop" in self._nuisances:
            self._floor = _blotches(rng, 6)
        self._wind = rng.choice([-2, -1, 1, 2], 2)
        self._paths = rng.uniform([[0], [0.03]], [[2 * np.pi], [0.12]], (len(_DECOYS), 2, 2))
        glow = rng.uniform(0.75, 1.25) + (PIXELS * _anywhere(rng, 0.2)).real
        self._light = (glow[..., None] * rng.uniform(0.9, 1.1, 3)).astype(np.float32)
        return self.render(), {}

    def step(self, action: np.ndarray) -> tuple[Any, ...]:
        self.task.move(np.clip(action, -1, 1))
        self._time += 1
        miss = float(self.task.miss())
        info = {"is_success": miss < self.task.near}
        return self.render(), -miss, False, self._time >= STEPS, info

    def expert_action(self) -> np.ndarray:
        action = np.array([self.task.wish()], np.complex64).view(np.float32) / 0.09
        return action / max(1, np.abs(action).max())

    def render(self) -> np.ndarray:
        has, rng, shapes = self._nuisances, self._rng, self.task.shapes()
        image = np.roll(self._floor, self._wind * self._time * ("scroll" in has), (0, 1))
        if "decoys" in has:
            for (radius, colour), (phase, rate) in zip(_DECOYS, self._paths, strict=True):
                place = complex(*0.85 * np.sin(phase + rate * self._time))
                shapes.insert(0, (disc(place, radius), colour))
        if "fence" in has:
            shapes.append((np.abs(PIXELS.real % 0.5 - 0.25) - 0.04, (0.25, 0.2, 0.15)))
        for distance, colour in shapes:
            cover = np.clip(0.5 - distance * SIDE / 2, 0, 1)[..., None]
            image = cover * np.float32(colour) + (1 - cover) * image
        if "light" in has:
            image = image * self._light * (1 + 0.03 * rng.standard_normal())
        if "shake" in has:
            rows, columns = np.clip(np.arange(SIDE) + rng.integers(-1, 2, (2, 1)), 0, SIDE - 1)
            image = image[rows][:, columns]
        if "noise" in has:
            image = image + 0.04 * rng.standard_normal(image.shape, np.float32)
        return (255 * np.clip(image, 0, 1)).astype(np.uint8)
