"""imitation's trajectories: its earlier npz, and the Arrow or Parquet files that it saves now.

Its `terminal` is set for time limits too, so it is a bare done flag.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from planetrun.data.episode import BadEpisode
from planetrun.data.importers import arrays
from planetrun.data.importers.options import Options, natural
from planetrun.data.importers.read.containers import parquet
from planetrun.data.importers.read.containers.opened import Opened, require
from planetrun.data.importers.reader import Log

_COLUMNS = {"obs", "acts", "terminal"}
_KEYS = {"acts": "action", "terminal": "done", "indices": ""}


def recognises(file: Opened, options: Options) -> bool:
    return file.arrays.keys() >= _COLUMNS | {"indices"}


def read(file: Opened, options: Options) -> Iterator[Log]:
    if not recognises(file, options):
        raise BadEpisode(
            file.path, f"it needs {sorted(_COLUMNS | {'indices'})}. Pass --format logs."
        )
    count = file.arrays["acts"].shape[0]
    ends = np.append(arrays.column(file.path, file.arrays["indices"]), count).astype(np.int64)
    terminal = arrays.column(file.path, file.arrays["terminal"])
    if len(terminal) != len(ends) or (np.diff(ends, prepend=0) <= 0).any():
        raise BadEpisode(file.path, "'indices' and 'terminal' disagree about its episodes.")
    done = np.zeros(count, bool)
    done[ends - 1] = terminal
    yield Log(str(file.path), file.arrays | {"terminal": done}, ends=ends.tolist(), keys=_KEYS)


class Trajectories:
    """A Hugging Face data set with a trajectory in each row."""

    def claims(self, path: Path) -> bool:
        if path.is_dir():
            info = path / "dataset_info.json"
            return info.is_file() and b'"acts"' in info.read_bytes() and any(path.glob("*.arrow"))
        return path.suffix.lower() == ".parquet" and parquet.has_columns(path, _COLUMNS | {"infos"})

    def read(self, path: Path) -> Iterator[Log]:
        require("pyarrow", path)
        files = sorted(path.glob("*.arrow"), key=natural) if path.is_dir() else [path]
        for file in files:
            for number, row in enumerate(parquet.rows(file)):
                where = f"{file} (trajectory {number})"
                found = {k: parquet.to_numpy(where, k, x) for k, x in row.items() if k != "infos"}
                found = {key: value[0] for key, value in found.items()} | {"infos": np.zeros(())}
                count = len(found["acts"])
                found["terminal"] = (np.arange(count) == count - 1) & bool(found["terminal"])
                yield Log(where, found, ends=[count], keys=_KEYS, share=0)
