"""Finds the files and data sets in a command's sources, each with its reader."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from planetrun.data.importers.options import Options, natural
from planetrun.data.importers.read import formats, limits
from planetrun.data.importers.read.containers import lfs
from planetrun.data.importers.read.formats.dreamerv3 import DreamerV3
from planetrun.data.importers.read.formats.minari_datasets import Minari
from planetrun.data.importers.read.formats.rosbag import Bags
from planetrun.data.importers.read.formats.tables import Tables
from planetrun.data.importers.reader import Reader
from planetrun.errors import PlanetrunError

_PICKLES = (".pkl", ".pickle", ".pt", ".pth")
_LANCE = (
    "{} is in the Lance format, which import does not read. Have stable-worldmodel write HDF5: "
    "pass format='hdf5' to World.collect, or call "
    "stable_worldmodel.data.convert(SOURCE, 'data.h5', dest_format='hdf5')."
)


class Source(NamedTuple):
    path: Path
    reader: Reader
    size: int  # In bytes.
    version: str  # Changes when any of its files does.


def find(paths: Sequence[Path], out: Path, options: Options, notes: list[str]) -> list[Source]:
    """Searches directories at any depth, and gives the sources in the order of importing."""
    readers = formats.readers(options)
    found: dict[Path, tuple[Path, Reader]] = {}
    others: list[Path] = []

    def visit(path: Path) -> None:
        if path.resolve() == out.resolve() or path.resolve() in found:
            return
        if reader := next((reader for reader in readers if reader.claims(path)), None):
            found[path.resolve()] = path, reader
        elif path.is_dir() and path.suffix != ".lance":
            for child in sorted(path.iterdir()):
                if not child.name.startswith(".") and not (child.is_symlink() and child.is_dir()):
                    visit(child)
        else:
            others.append(path)

    for path in paths:
        if not path.exists():
            raise PlanetrunError(f"{path} does not exist. Check the path.")
        if path.resolve() == out.resolve():
            raise PlanetrunError(
                f"{path} is a source, which import never changes. Use another --out."
            )
        visit(path.parent if path.is_file() and Minari().claims(path.parent) else path)
    lance = [_LANCE.format(path) for path in others if path.suffix == ".lance"][:1]
    if not found:
        raise PlanetrunError(*lance) if lance else _nothing(paths, options, others)
    notes += lance
    for path, _ in found.values():
        if path.is_dir() and out.resolve().is_relative_to(path.resolve()):
            raise PlanetrunError(
                f"{path} is a source, which import never changes. Use another --out."
            )
    chosen = list(found.values())
    # Robots keep bags beside what was made of them, and trainers write tables of scores.
    if not any(flag.startswith("/") for flag in options.keys):
        chosen = _without(Bags, "rosbag", chosen, paths, notes)
    chosen = _without(Tables, "table", chosen, paths, notes)
    for path, reader in chosen:
        if isinstance(reader, Tables) and path.suffix.lower() == ".parquet":
            limits.check_parquet(path)
    return [_source(*pair, notes) for pair in _in_order(chosen, options)]


def _without(
    kind: type, name: str, found: list[tuple[Path, Reader]], named: Sequence[Path], notes: list[str]
) -> list[tuple[Path, Reader]]:
    """Leaves out the sources of one format that were merely found beside those of others."""
    own = [path for path, reader in found if isinstance(reader, kind)]
    beside = [path for path in own if path not in named] if len(own) < len(found) else []
    if beside:
        notes.append(
            f"Did not read {len(beside)} {name}s beside the other data, such as {beside[0]}. To "
            f"import them, pass --format {name}."
        )
    return [pair for pair in found if pair[0] not in beside]


def _in_order(found: list[tuple[Path, Reader]], options: Options) -> list[tuple[Path, Reader]]:
    """Files that version 0.1 could read keep its order, so that a command gives the same store."""
    streams = [pair for pair in found if isinstance(pair[1], DreamerV3)]
    rest = sorted(
        (pair for pair in found if not isinstance(pair[1], DreamerV3)), key=lambda x: x[0]
    )
    if rest and not any(isinstance(reader, Minari) for _, reader in rest):
        files = [path for path, reader in rest if isinstance(reader, formats.ArrayFiles)]
        if not files or (options.by_number and formats.is_robots(files[0], options)):
            rest.sort(key=lambda pair: natural(pair[0]))
    return streams + rest


def _source(path: Path, reader: Reader, notes: list[str]) -> Source:
    files = sorted(x for x in path.rglob("*") if x.is_file()) if path.is_dir() else [path]
    stats = [file.stat() for file in files]
    if any(map(lfs.is_pointer, files)):
        notes.append("Some files are only Git LFS pointers. To download them, run git lfs pull.")
    version = repr([(stat.st_size, stat.st_mtime_ns) for stat in stats])
    return Source(path, reader, sum(stat.st_size for stat in stats), version)


def _nothing(paths: Sequence[Path], options: Options, others: list[Path]) -> PlanetrunError:
    places = ", ".join(map(str, paths))
    if options.format:
        return PlanetrunError(f"There is nothing in {places} that --format {options.format} reads.")
    advice = "For another format, pass your own reader as --format my_module:MyReader."
    if pickles := [path for path in others if path.suffix in _PICKLES]:
        advice = f"Loading {pickles[0].name} could run any code, so save its arrays as an npz."
    return PlanetrunError(
        "There is no .npz, HDF5, zarr, CSV, Parquet, LeRobot, Minari, RLDS or ROS bag data in "
        f"{places}. {advice}"
    )
