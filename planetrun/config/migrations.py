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
            "loss.actions": 0.0,
            "loss.clutter_limit": 0.0,
            "critic.imagined_steps": 1,
            "critic.pessimism": 1.0,
            "critic.caution": 0.0,
            "explore.bonus": 0.0,
            "explore.reward_free": False,
            "train.shift": 0,
            "train.averaging": 0.0,
            "train.overlap": False,
        },
        "debug": {"critic.updates": 2},
    },
    2: {"every": {"imitation.hidden_size": 256, "imitation.memory": 32_768}},
}
# By the last format version that had them. They only shaped the training of replaced networks.
_REMOVED = {2: ("loss.imitation",)}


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
