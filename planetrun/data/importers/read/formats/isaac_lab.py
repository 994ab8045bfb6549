"""Isaac Lab's recorder: robomimic's layout, with the scene's state from after each action."""

import re
from collections.abc import Iterator

from planetrun.data.importers.options import Options
from planetrun.data.importers.read.containers.opened import Opened
from planetrun.data.importers.read.formats import robomimic
from planetrun.data.importers.reader import Log

# `obs/actions` is the action before, which the model is given anyway.
_UNUSED = re.compile(r"(initial_state|states|obs/datagen_info)/.*|processed_actions|obs/actions")


def recognises(file: Opened, options: Options) -> bool:
    return any(re.match(r"data/demo_\d+/initial_state/", key) for key in file.arrays)


def read(file: Opened, options: Options) -> Iterator[Log]:
    for log in robomimic.demos(file, options):
        unused = {key: "" for key in log.arrays if _UNUSED.fullmatch(key)}
        yield log._replace(keys={**log.keys, **unused})
