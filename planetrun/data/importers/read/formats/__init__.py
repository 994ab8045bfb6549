"""One file a format. This one lists them, and builds the readers that a command asks for."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType

from planetrun import usercode
from planetrun.data.episode import BadEpisode
from planetrun.data.importers.options import Options
from planetrun.data.importers.read import containers, limits
from planetrun.data.importers.read.formats import (
    aloha,
    custom,
    diffusion_policy,
    dreamerv3,
    imitation,
    isaac_lab,
    lerobot,
    logs,
    minari_datasets,
    ogbench,
    rlds,
    robomimic,
    rosbag,
    stable_baselines,
    stable_worldmodel,
    tables,
    world_models,
)
from planetrun.data.importers.reader import Log, Reader
from planetrun.errors import PlanetrunError

# Layouts of npz, HDF5 and zarr files. Each has `recognises` and `read`, of a file and the options.
_LAYOUTS: dict[str, ModuleType] = {
    **dict.fromkeys(world_models.TOOLS, world_models),
    "isaac-lab": isaac_lab,
    "robomimic": robomimic,
    "aloha": aloha,
    "diffusion-policy": diffusion_policy,
    "ogbench": ogbench,
    "stable-baselines": stable_baselines,
    "imitation": imitation,
    "stable-worldmodel": stable_worldmodel,
    "logs": logs,
}
NAMES = (*_LAYOUTS, "dreamerv3", "minari", "lerobot", "rosbag", "rlds", "table")


class ArrayFiles:
    """Reads npz, HDF5 and zarr files in the layout that --format names, or the first that fits."""

    def __init__(self, options: Options) -> None:
        self._options = options

    def claims(self, path: Path) -> bool:
        return containers.claims(path)

    def read(self, path: Path) -> Iterator[Log | BadEpisode]:
        options = self._options
        with containers.open_arrays(path, options.max_episode_mb) as file:
            fitting = (x for x in _LAYOUTS.values() if x.recognises(file, options))
            layout = _LAYOUTS.get(options.format or "") or next(fitting)
            stored = containers.stored_bytes(path)
            for log in layout.read(file, options):
                try:
                    if isinstance(log, Log):
                        limits.check_log(log, stored, options)
                except BadEpisode as error:
                    log = error
                yield log


def readers(options: Options) -> Sequence[Reader]:
    """The readers to offer each path to, in order."""
    name = options.format
    if name and re.fullmatch(usercode.REFERENCE, name):
        return [custom.UsersReader(name)]
    if name not in (None, *NAMES):
        raise PlanetrunError(
            f"Unknown --format {name}. Choose from: {', '.join(NAMES)}, or my_module:MyReader."
        )
    alone: dict[str | None, Reader] = {
        "lerobot": lerobot.LeRobot(options),
        "rosbag": rosbag.Bags(options),
        "rlds": rlds.Rlds(options),
        "table": tables.Tables(options),
    }
    if name in alone:
        return [alone[name]]
    return [
        dreamerv3.DreamerV3(options),
        minari_datasets.Minari(),
        alone["lerobot"],
        imitation.Trajectories(),
        ArrayFiles(options),
        *(alone[key] for key in ("rlds", "rosbag", "table")),
    ]


def is_robots(path: Path, options: Options) -> bool:
    """Whether a file is in one of the layouts that robots' recorders write."""
    try:
        with containers.open_arrays(path, options.max_episode_mb) as file:
            return any(x.recognises(file, options) for x in (aloha, isaac_lab, diffusion_policy))
    except BadEpisode:
        return False
