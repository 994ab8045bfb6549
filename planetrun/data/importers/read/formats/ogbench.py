"""OGBench: joined trajectories without rewards, whose `terminals` marks each one's last row."""

from collections.abc import Iterator

from planetrun.data.importers.options import Options
from planetrun.data.importers.read.containers.opened import Opened
from planetrun.data.importers.reader import Log

_CORE = {"observations", "actions", "terminals"}
_SIMULATOR = {"qpos", "qvel", "button_states"}


def recognises(file: Opened, options: Options) -> bool:
    keys = file.arrays.keys()
    if "terminals" in options.keys or not _CORE < keys <= _CORE | _SIMULATOR:
        return False
    return file.arrays["observations"].shape[:1] == file.arrays["actions"].shape[:1]


def read(file: Opened, options: Options) -> Iterator[Log]:
    log = Log(
        str(file.path), file.arrays, keys=dict.fromkeys(_SIMULATOR, "") | {"terminals": "done"}
    )
    # Many logs have these keys, so only the user can say that this one is OGBench's.
    yield log._replace(alignment="after", done_means="timeout") if options.format else log
