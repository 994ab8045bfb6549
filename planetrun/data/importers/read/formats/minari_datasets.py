"""Minari data sets, read through the minari package."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from planetrun import images
from planetrun.actions import ActionSpec
from planetrun.config.settings import EnvSettings
from planetrun.data import episode as episode_file
from planetrun.data.episode import BadEpisode
from planetrun.data.importers.read.containers.opened import require
from planetrun.data.importers.reader import Log
from planetrun.envs import spaces
from planetrun.errors import PlanetrunError
from planetrun.observations import ObservationSpec
from planetrun.trees import by_key


class Minari:
    def claims(self, path: Path) -> bool:
        """Whether this is the `data` directory of a data set."""
        metadata = path / "metadata.json"
        return path.is_dir() and metadata.is_file() and b'"minari_version"' in metadata.read_bytes()

    def read(self, path: Path) -> Iterator[Log | BadEpisode]:
        require("minari", f"The Minari dataset {path}")
        import minari

        try:
            # Without its spaces, minari would run the env code that the metadata names.
            metadata = json.loads((path / "metadata.json").read_bytes())
            if not {"observation_space", "action_space"} <= metadata.keys():
                raise BadEpisode(path, "its metadata.json does not declare its spaces.")
            dataset = minari.MinariDataset(path)
            settings = EnvSettings(name=str(path))
            leaves = spaces.observation_spaces(dataset.observation_space)
            specs = spaces.observation_specs(leaves, settings)
            text = {key: np.array([""]) for key in spaces.text_keys(dataset.observation_space)}
            action = spaces.action_spec(dataset.action_space, settings)
            for episode in dataset.iterate_episodes():
                where, share = f"{path} (episode {episode.id})", 1 / len(dataset)
                try:
                    found = _arrays(episode, specs, action) | text
                except PlanetrunError as error:
                    yield BadEpisode(where, str(error))
                else:
                    yield Log(where, found, share=share, action=action, verbatim=True)
        except ImportError as error:
            raise PlanetrunError(f"minari needs another package to read {path}: {error}") from None
        except (OSError, ValueError, KeyError) as error:
            raise BadEpisode(path, f"minari cannot read it ({error}).") from None


def _arrays(
    episode: Any, specs: dict[str, ObservationSpec], action: ActionSpec
) -> dict[str, np.ndarray]:
    seen, found = by_key(episode.observations, specs), {}
    for key, spec in specs.items():
        found[key] = np.asarray(seen[key])
        if spec.start is not None:
            found[key] = np.stack([spec.convert(key, value) for value in found[key]])
        elif spec.kind == "vector" and images.layout(spec.shape):
            found[episode_file.matrix_marker(key)] = np.array(True)
    steps = {
        "action": action.from_env(episode.actions) if action.parts else episode.actions,
        "reward": episode.rewards,
        "is_terminal": episode.terminations,
    }
    return found | {key: np.insert(x, 0, 0, axis=0) for key, x in steps.items()}
