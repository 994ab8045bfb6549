"""A user's own format, given as `--format my_module:MyReader`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from planetrun import usercode
from planetrun.data.episode import BadEpisode
from planetrun.data.importers.reader import Log, Reader
from planetrun.errors import PlanetrunError


class UsersReader:
    """Shows the user's own line when their reader raises, and checks what it yields."""

    def __init__(self, reference: str) -> None:
        self._reference, self._reader = reference, usercode.build(reference, Reader)

    def claims(self, path: Path) -> bool:
        with usercode.blamed(self._reference):
            return bool(self._reader.claims(path))

    def read(self, path: Path) -> Iterator[Log | BadEpisode]:
        with usercode.blamed(self._reference):
            for log in self._reader.read(path):
                yield log if isinstance(log, BadEpisode) else self._checked(log)

    def _checked(self, log: object) -> Log:
        if not isinstance(log, Log):
            raise PlanetrunError(
                f"{self._reference} yielded a {type(log).__name__}. Yield "
                "planetrun.data.importers.Log(where, arrays)."
            )
        for name, choices in (
            ("alignment", ("before", "after", "action-after")),
            ("done_means", ("terminal", "timeout")),
        ):
            if getattr(log, name) not in (None, *choices):
                raise PlanetrunError(
                    f"{self._reference} gave {name}={getattr(log, name)!r}. Choose from: "
                    f"{', '.join(choices)}."
                )
        lazy = {k for k, x in log.arrays.items() if isinstance(getattr(x, "dtype", None), np.dtype)}
        given = {k: x if k in lazy else np.asarray(x) for k, x in log.arrays.items()}
        return log._replace(where=str(log.where), arrays=given)
