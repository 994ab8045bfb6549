"""Git LFS pointers, which a clone holds in place of the files that it has not downloaded."""

from pathlib import Path

from planetrun.data.episode import BadEpisode

PULL = "Run git lfs pull in its repository"


def is_pointer(path: Path) -> bool:
    small = path.is_file() and path.stat().st_size < 1024
    return small and path.read_bytes().startswith(b"version https://git-lfs")


def refuse_pointer(path: Path) -> None:
    if is_pointer(path):
        raise BadEpisode(path, f"it is only a Git LFS pointer. {PULL}.")
