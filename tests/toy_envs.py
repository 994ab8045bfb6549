"""Small envs, written as users write theirs."""

import os
import random
import time
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Counter(gym.Env):
    """Observes the step count and the last action, and pays the count. It cannot render."""

    def __init__(self, length=10, terminal=False, low=-1.0, high=1.0, fault=None):
        self.length, self.terminal, self.fault = length, terminal, fault
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,))
        self.action_space = spaces.Box(low, high, (1,))
        self.buffer = np.zeros(2, np.float32)  # Reused on purpose.

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.buffer[:] = 0
        return self.buffer, {}

    def step(self, action):
        assert action in self.action_space
        print("the env's own chatter")
        self.buffer[:] = self.buffer[0] + 1, action[0]
        observation, reward, over = (
            self.buffer,
            float(self.buffer[0]),
            self.buffer[0] >= self.length,
        )
        if self.buffer[0] == 3:
            match self.fault:
                case "raise":
                    raise KeyError("lost the gripper")
                case "die":
                    os._exit(7)
                case "hang":
                    time.sleep(600)
                case "nan":
                    observation = observation * np.nan
                case "nan_reward":
                    reward = np.nan
                case "shape":
                    observation = np.zeros(5, np.float32)
                case "old_api":
                    return observation, reward, over, {}
        return observation, reward, over and self.terminal, over and not self.terminal, {}


class Dot(gym.Env):
    """Push a dot along a line to the middle. It observes its position, and can render."""

    metadata: ClassVar = {"render_modes": ["rgb_array"]}

    def __init__(self, render_mode=None, length=20):
        self.render_mode, self.length = render_mode, length
        self.observation_space = spaces.Box(-1, 1, (1,))
        self.action_space = spaces.Box(0, 4, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.time = self.np_random.choice([-1, 1]) * self.np_random.uniform(0.5, 1), 0
        return np.float32([self.x]), {}

    def step(self, action):
        assert action in self.action_space
        self.x, self.time = np.clip(self.x + 0.125 * (action[0] - 2), -1, 1), self.time + 1
        return np.float32([self.x]), 1 - abs(self.x), False, self.time >= self.length, {}

    def render(self):
        frame = np.zeros((96, 96, 3), np.uint8)
        left = int((self.x + 1) * 40)
        frame[40:56, left : left + 16] = 255, 128, 0
        return frame


class Ledge(gym.Env):
    """Pays 1 a step until it drifts off either side. Only the ending tells actions apart."""

    def __init__(self):
        self.observation_space = spaces.Box(-9, 9, (1,))
        self.action_space = spaces.Discrete(2, start=5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        assert action in self.action_space
        self.x, self.time = self.x + (1 if action == 6 else -1), self.time + 1
        return np.float32([self.x]), 1.0, abs(self.x) > 2, self.time >= 30, {}


class Reach(gym.Env):
    """A goal env on a line."""

    def __init__(self):
        box = spaces.Box(-9, 9, (1,))
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = spaces.Dict(dict.fromkeys(keys, box))
        self.action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.time = np.zeros(1, np.float32), 0
        return self._observe(), {}

    def step(self, action):
        self.x, self.time = self.x + 0.3 * action, self.time + 1
        reward = self.compute_reward(self.x, 8.0, {})
        return self._observe(), reward, False, self.time >= 10, {"is_success": reward > 0}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return float(np.abs(achieved_goal - desired_goal).max() < 0.05)

    def _observe(self):
        return {"observation": self.x, "achieved_goal": self.x, "desired_goal": np.float32([8])}


def _image(*shape, dtype=np.uint8, high=255):
    return spaces.Box(0, high, shape, dtype)


OBSERVATIONS = {
    "32": _image(32, 32, 3),
    "84_grey": _image(84, 84),
    "96": _image(96, 96, 3),
    "48x64": _image(48, 64, 3),
    "large": _image(120, 160, 3),
    "rgbd": _image(32, 32, 4, dtype=np.float32, high=5),
    "float": _image(32, 32, 3, dtype=np.float32, high=1),
    "first": _image(3, 32, 40),
    "discrete": spaces.Discrete(4, start=2),
    "reserved": spaces.Dict({"reward": spaces.Box(0, 1, (1,))}),
    "stack": _image(16, 16, 3, 2, dtype=np.float32, high=1),
    "table": spaces.Box(-9, 9, (16, 20)),
    "sequence": spaces.Sequence(spaces.Discrete(2)),
}
OBSERVATIONS["robot"] = spaces.Dict(
    {
        name: OBSERVATIONS[name]
        for name in ("32", "84_grey", "96", "48x64", "large", "rgbd", "float", "first")
    }
    | {"arm": spaces.Dict({"Joints": spaces.Box(-1, 1, (2, 3)), "mode": OBSERVATIONS["discrete"]})}
)
OBSERVATIONS["nested"] = spaces.Tuple(
    [
        spaces.Dict(task=spaces.Text(5), table=OBSERVATIONS["table"], keys=spaces.MultiBinary(3)),
        spaces.Tuple([OBSERVATIONS["discrete"], OBSERVATIONS["stack"], _image(128)]),
    ]
)
ACTIONS = {
    "box": spaces.Box(-1, 1, (1,)),
    "matrix": spaces.Box(np.float32([[0, -3], [5, 1]]), np.float32([[1, -1], [9, 1.5]])),
    "scalar": spaces.Box(0.1, 0.7, (), np.float64),
    "discrete": spaces.Discrete(3, start=-1),
    "multi": spaces.MultiDiscrete([2, 3], start=[1, -1]),
    "infinite": spaces.Box(-np.inf, np.inf, (2,)),
    "buttons": spaces.MultiBinary(4),
    "integers": spaces.Box(-1, 2, (2,), np.int8),
    "wide": spaces.Box(0, 5000, (1,), np.int32),
    "text": spaces.Text(5),
    "dict": spaces.Dict(move=spaces.Box(-1, 1, (2,)), boost=spaces.Box(0, 1, ())),
    "tuple": spaces.Tuple([spaces.Discrete(2, start=3), spaces.MultiBinary([2, 2])]),
    "mixed": spaces.Dict(
        arm=spaces.Tuple([spaces.Box(-2, 2, (2,)), spaces.Discrete(3)]), grip=spaces.MultiBinary(1)
    ),
}


class Spaces(gym.Env):
    """Observes noise from any space, checks its actions, and lasts one to nine steps."""

    def __init__(self, observation="32", action="box"):
        self.observation_space, self.action_space = OBSERVATIONS[str(observation)], ACTIONS[action]

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.left = 1 + 4 * (seed % 3)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space, action
        self.left -= 1
        return self.observation_space.sample(), 1.0, self.left == 0, False, {}


class WrappedDot(gym.Wrapper):
    def __init__(self, render_mode=None):
        super().__init__(Dot(render_mode))


gym.register("Registered-v0", entry_point=Dot)
gym.register("Wrapped-v0", entry_point=WrappedDot)


class Awkward(gym.Env):
    """Shows a point in forms that are easily misread. Its actions range over -2..2."""

    metadata: ClassVar = {"render_modes": ["rgb_array"]}
    action_space = spaces.Box(-2, 2, (2,))

    def __init__(self, form="plain", render_mode=None):
        point = spaces.Box(-9, 9, (2,))
        self.observation_space, self.show = {
            "plain": (point, lambda x: x),
            "tuple": (spaces.Tuple([point, spaces.Discrete(3)]), lambda x: (x, 1)),
            "text": (spaces.Dict(at=point, task=spaces.Text(9)), lambda x: {"at": x, "task": "go"}),
            "ram": (_image(128), lambda x: np.resize(128 + 14 * x, 128).astype(np.uint8)),
            "matrix": (spaces.Box(-9, 9, (30, 20)), lambda x: np.resize(x, (30, 20))),
            "open": (spaces.Box(0, 1, (20, 20)), lambda x: np.resize(0.5 + x / 20, (20, 20))),
            "stack": (_image(3, 16, 16, 3), lambda x: np.uint8([1, 2, 3]).repeat(768)),
        }[form]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.time = self.np_random.uniform(-1, 1, 2).astype(np.float32), 0
        return self._observe(), {}

    def step(self, action):
        self.x, self.time = self.x + 0.1 * action, self.time + 1
        return self._observe(), float(np.abs(action).max()), False, self.time == 20, {}

    def render(self):
        return np.zeros((30, 40, 3), np.uint8)  # As some envs do without a display.

    def _observe(self):
        shown, shape = self.show(self.x), self.observation_space.shape
        return shown.reshape(shape) if shape else shown


class OldGym:
    """`Counter` as it was written for Gym before 0.26."""

    def __init__(self, terminal=False):
        self.env, self.seeded = Counter(3, terminal), None
        self.observation_space, self.action_space = self.env.observation_space, ACTIONS["box"]

    def seed(self, seed):
        self.seeded = seed

    def reset(self):
        return self.env.reset()[0] + [0, self.seeded]

    def step(self, action):
        observation, reward, terminated, truncated, _ = self.env.step(action)
        info = {"TimeLimit.truncated": True} if truncated else {}
        return observation, reward, terminated or truncated, info


def centre(observation):
    """Dot's expert, from state."""
    return np.clip(2 - 4 * np.asarray(observation), 0, 4).astype(np.float32)


def flee(observation):
    return 4 - centre(observation)


def rest(observation):
    return np.float32([2])


class Tensor:
    """Like a PyTorch tensor on a GPU with a gradient, which NumPy cannot read as it is."""

    def __init__(self, value, steps=("detach", "cpu")):
        self._value, self._steps = np.asarray(value), steps
        self.dtype = f"torch.{self._value.dtype}"

    def detach(self):
        return Tensor(self._value, [step for step in self._steps if step != "detach"])

    def cpu(self):
        return Tensor(self._value, [step for step in self._steps if step != "cpu"])

    def __array__(self, dtype=None, copy=None):
        if self._steps:
            raise TypeError(f"Call {self._steps[0]}() first.")
        return self._value

    def __bool__(self):
        return bool(self._value.item())


class BatchedDot(Dot):
    """Gives tensors with a leading env axis, as ManiSkill does."""

    def __init__(self, render_mode=None, num_envs=1):
        super().__init__(render_mode, length=2)
        self.num_envs, self.observation_space = num_envs, spaces.Box(-1, 1, (num_envs, 1))

    def reset(self, *, seed=None, options=None):
        return self._batched(super().reset(seed=seed)[0]), {}

    def step(self, action):
        *values, _ = super().step(action)
        return *map(self._batched, values), {"success": self._batched(self.time == 2)}

    def render(self):
        return self._batched(super().render())

    def _batched(self, value):
        return Tensor([value] * self.num_envs)


class Stubborn(Counter):
    """Ignores `reset`'s seed, and draws its goals as it is built, as Meta-World does."""

    def __init__(self, stream):
        super().__init__()
        self.goals, self.stream = np.random.uniform(size=1000) + random.random(), stream
        if stream == "own":
            self.rng = np.random.default_rng()
            self.seed = lambda seed: setattr(self, "rng", np.random.default_rng(seed))

    def reset(self, *, seed=None, options=None):
        return np.float32(getattr(self, "rng", self.np_random).choice(self.goals, 2)), {}


class Fleeting(Counter):
    """Succeeds at some steps, and says nothing at the others."""

    def __init__(self, at):
        super().__init__(length=6)
        self.at = at

    def step(self, action):
        *values, _ = super().step(action)
        return *values, {"success": 1.0} if self.buffer[0] in self.at else {}


class Shown(gym.Env):
    """Declares a camera and a vector as `Dot` has them, and observes whatever it is told to."""

    observation_space = spaces.Dict(image=_image(96, 96, 3), state=spaces.Box(-1, 1, (1,)))
    action_space = spaces.Box(0, 4, (1,))
    following = None

    def reset(self, *, seed=None, options=None):
        return {"image": np.zeros((96, 96, 3), np.uint8), "state": np.float32([0])}, {}

    def step(self, action):
        return self.following, 0.0, False, True, {}
