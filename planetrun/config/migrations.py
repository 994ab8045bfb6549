"""What a setting that a saved run lacks meant to the release that wrote the run.

To change a default or to add a setting, raise `FORMAT_VERSION` and note the old value here.
"""

from typing import Any

# Of config.toml, and so of the run directory that holds it.
# Version 3 added the rate, the names, the tasks and the source of the action bounds to the spec.
FORMAT_VERSION = 3

# By format version and preset, the values that differ from those of the next version. A setting
# that did not exist yet has the value that does what the code then did. None is an unset one.
_EARLIER: dict[int, dict[str, dict[str, Any]]] = {
    1: {
        "every": {
            "env.camera": 0,
            "env.revision": 1,
            "data.action_units": "env",
            "data.reward_outlier_ratio": 0.0,
            "data.demos": (),
            "data.demo_share": 0.25,
            "model.landmarks": 0,
            "model.ensemble": 0,
            "model.imitation": False,
            "loss.prior_reward": 0.0,
            "loss.landmarks": 0.0,
            "critic.imagined_steps": 1,
            "critic.caution": 0.0,
            "explore.bonus": 0.0,
            "explore.reward_free": False,
            "train.shift": 0,
            "train.averaging": 0.0,
            "train.overlap": False,
        },
        "debug": {"critic.updates": 2},
    },
    2: {
        "every": {
            "model.code_size": 48,
            "model.editor": 0,
            "loss.overshooting": 5,
            "loss.contrastive": 0.0,
            "imitation.hidden_size": 256,
            "imitation.memory": 32_768,
            "critic.states": 8192,
            "model.encoder": "keypoints",
            "loss.reward": 640.0,
            "loss.prior_reward": 640.0,
            "loss.decoded_frames": 6,
            "critic.updates": 2,
            "critic.imagined_updates": 1,
            "critic.imagined_steps": 8,
            "critic.polyak": 0.05,
            "critic.learning_rate": 0.002,
            "critic.target_entropy": -1.0,
            "planner.candidates": 48,
            "planner.policy_candidates": 8,
            "train.sequence_length": 14,
            "train.sync_every": 0,
        },
        "large": {
            "critic.hidden_size": 512,
            "critic.learning_rate": 0.0005,
            "loss.decoded_frames": 12,
            "loss.frames": 4.0,
            "model.channels": 40,
            "model.decoder": "conv",
            "model.encoder": "conv",
            "model.keypoints": 16,
            "planner.candidates": 512,
            "planner.policy_candidates": 32,
            "train.sequence_length": 30,
            "train.shift": 0,
        },
        "planet": {
            "loss.decoded_frames": 0,
            "loss.prior_reward": 0.0,
            "loss.reward": 10.0,
            "model.encoder": "conv",
            "planner.candidates": 1000,
            "train.sequence_length": 50,
        },
        "debug": {
            "critic.imagined_updates": 0,
            "critic.updates": 1,
            "planner.candidates": 16,
            "planner.policy_candidates": 2,
            "train.sequence_length": 6,
        },
    },
}
# By the last format version that had them. They only shaped the training of replaced networks.
_REMOVED = {
    2: ("loss.imitation", "loss.clutter_limit", "loss.value", "loss.actions", "critic.pessimism")
}


def without_removed(version: int, values: dict[str, Any]) -> dict[str, Any]:
    """A run's settings, less those that its format version had and today's lacks."""
    gone = {name for last, names in _REMOVED.items() if version <= last for name in names}
    return {
        section: {key: x for key, x in entries.items() if f"{section}.{key}" not in gone}
        if isinstance(entries, dict)
        else entries
        for section, entries in values.items()
    }


def earlier_values(version: int, preset: str) -> dict[str, Any]:
    """By dotted name, the defaults of a format version that are not today's."""
    values: dict[str, Any] = {}
    for old in reversed(range(version, FORMAT_VERSION)):
        values |= _EARLIER[old].get("every", {}) | _EARLIER[old].get(preset, {})
    return values
