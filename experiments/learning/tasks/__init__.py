"""The bench's tasks by name. docs/bench.md describes them."""

import functools

from experiments.learning.job import Task
from experiments.learning.tasks import arm, pusht
from experiments.learning.tasks.demonstrations import Demonstrations
from experiments.learning.tasks.footage import Footage
from experiments.learning.tasks.rewards import Rewards

_FROM_STATE = (
    "walker-run",
    "quadruped-walk",
    "hopper-stand",
    "acrobot-swingup",
    "finger-spin",
    "cheetah-run",
    "cartpole-swingup",
    "reacher-easy",
    "ball_in_cup-catch",
    "walker-walk",
    "cartpole-swingup_sparse",
)
_FROM_PIXELS = (
    "cartpole-swingup",
    "reacher-easy",
    "cheetah-run",
    "finger-spin",
    "ball_in_cup-catch",
    "walker-walk",
    "hopper-stand",
    "walker-run",
)
# No design or setting was chosen on any but the first, so keep the others out of tuning.
_GYMNASIUM = "HalfCheetah-v5", "Hopper-v5", "Walker2d-v5", "Ant-v5"
# An env of one's own has no default action repeat, so these are the clean tasks' defaults.
_WEBCAM_REPEATS = {"cartpole-swingup": 8, "cheetah-run": 4}


def _pusht(camera: bool, rewards: bool = False) -> Demonstrations:
    return Demonstrations(
        make_env=functools.partial(pusht.make_env, camera),
        record=functools.partial(pusht.record, camera, rewards),
        baselines=("cloning",) if camera else ("nearest", "cloning"),
        first_seed=100_000,
        measure="highest reward",
        data="Diffusion Policy's pusht_cchi_v7_replay.zarr",
    )


def _arm(name: str) -> Demonstrations:
    return Demonstrations(
        make_env=functools.partial(arm.Arm, name, camera=True),
        record=functools.partial(arm.record, name),
        baselines=("cloning",),
        first_seed=1000,
        measure="success",
    )


TASKS: dict[str, Task] = {
    "pusht-state": _pusht(camera=False),
    "pusht-rewards": _pusht(camera=False, rewards=True),
    "pusht-pixels": _pusht(camera=True),
    **{f"metaworld-{x}-demos": _arm(x) for x in ("pick-place", "door-open", "assembly")},
    **{f"{x}-state": Rewards(x, f"dm_control/{x}-v0", "state") for x in _FROM_STATE},
    **{f"{x}-state": Rewards(x, x, "state") for x in _GYMNASIUM},
    **{
        f"metaworld-{x}-state": Rewards(
            x, f"{arm.__name__}:Arm", "state", kwargs={"task": x}, action_repeat=2, episodes=50
        )
        for x in ("door-open", "push")
    },
    **{f"{x}-pixels": Rewards(x, f"dm_control/{x}-v0", "pixels") for x in _FROM_PIXELS},
    **{
        f"{x}-webcam": Rewards(
            x, f"{__name__}.webcam:Webcam", "pixels", kwargs={"task": x}, action_repeat=repeat
        )
        for x, repeat in _WEBCAM_REPEATS.items()
    },
    "footage": Footage(),
}
