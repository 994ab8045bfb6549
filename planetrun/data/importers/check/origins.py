"""Where each imported episode came from, as a hidden file of its store records it."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import pydantic

from planetrun import files, remote
from planetrun.errors import PlanetrunError, check_version

FORMAT_VERSION = 1
_NAME = ".origins.json"


class Origin(NamedTuple):
    """Fingerprints, which are empty if the store does not say."""

    source: str = ""  # Of the path.
    version: str = ""  # Of the path, with the sizes and times of its files.
    log: str = ""  # Of the version, with which of its logs this is and how long.
    place: str = ""  # Of the path, with the log and the row that the episode starts at.
    reading: str = ""  # Of the flags.


class _Version(pydantic.BaseModel):
    format_version: int


class _File(_Version):
    episodes: dict[str, Origin]  # By the name of the file.


def read(store: Path) -> dict[str, Origin]:
    path = store / _NAME
    remote.fetch(path)
    if not path.exists():
        return {}
    text = path.read_bytes()
    try:
        check_version(path, _Version.model_validate_json(text).format_version, FORMAT_VERSION)
        return _File.model_validate_json(text).episodes
    except pydantic.ValidationError:
        raise PlanetrunError(
            f"{path} is damaged, or is not planetrun's. Move it: the episodes do not need it."
        ) from None


def write(store: Path, origins: Mapping[str, Origin]) -> None:
    if origins != read(store):
        contents = _File(format_version=FORMAT_VERSION, episodes=dict(origins))
        files.write_text(store / _NAME, contents.model_dump_json() + "\n")
        remote.publish(store / _NAME)
