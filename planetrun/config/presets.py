"""How each preset differs from the defaults in `settings`."""

from typing import Any

PRESETS: dict[str, dict[str, Any]] = {
    "fast": {},
    "large": {
        "env": {"workers": 16},
        "model": {
            "keypoints": 32,
            "landmarks": 32,
            "channels": 80,
            "code_size": 192,
            "deter_size": 512,
            "stoch_size": 32,
            "hidden_size": 512,
        },
        "loss": {"decoded_frames": 12},
        "imitation": {"hidden_size": 512, "memory": 131_072},
        "critic": {"hidden_size": 448, "states": 32_768, "learning_rate": 3e-4},
        "planner": {
            "horizon": 5,
            "iterations": 4,
            "candidates": 512,
            "elites": 48,
            "policy_candidates": 32,
        },
        "explore": {"random_episodes": 16},
        "train": {
            "batch_size": 32,
            "sequence_length": 30,
            "optimizer": "adam",
            "learning_rate": 1e-3,
            "decay_steps": 100_000,
            "warmup_steps": 500,
            "update_ratio": 0.125,
            "eval_every": 64,
            "eval_episodes": 16,
            "checkpoint_every": 2000,
            "precision": "bfloat16",
            "updates_per_call": 10,
        },
    },
    # Hafner et al. 2019, "Learning Latent Dynamics for Planning from Pixels".
    "planet": {
        "env": {"workers": 1},
        "model": {
            "encoder": "conv",
            "decoder": "conv",
            "deter_size": 200,
            "stoch_size": 30,
            "hidden_size": 200,
            "landmarks": 0,
            "editor": 0,
            "ensemble": 0,
            "imitation": False,
            "style": "published",
        },
        "loss": {
            "vectors": 1.0,
            "reward": 10.0,
            "prior_reward": 0.0,
            "termination": 10.0,
            "posterior": 1.0,
            "prior_free_nats": 3.0,
            "free_nats": 3.0,
            "decoded_frames": 0,
        },
        "critic": {"enabled": False},
        "planner": {
            "horizon": 12,
            "iterations": 10,
            "candidates": 1000,
            "elites": 100,
            "min_std": 0.0,
            "warm_start": False,
            "sample_latents": True,
        },
        "explore": {
            "random_episodes": 5,
            "random_std": 0.0,
            "noise": 0.3,
            "schedule": "constant",
        },
        "train": {
            "batch_size": 50,
            "sequence_length": 50,
            "burn_in": 0,
            "shift": 0,
            "optimizer": "adam",
            "averaging": 0.0,
            "learning_rate": 1e-3,
            "schedule": "constant",
            "warmup_steps": 0,
            "epsilon": 1e-4,
            "update_ratio": 0.1,
            "early_ratio": 0.0,
            "overlap": False,
            "sync_every": 0,
        },
    },
    "debug": {
        "model": {
            "keypoints": 4,
            "landmarks": 4,
            "channels": 8,
            "code_size": 16,
            "deter_size": 32,
            "stoch_size": 8,
            "hidden_size": 32,
            "editor": 0,
            "ensemble": 0,
        },
        "imitation": {"hidden_size": 32, "memory": 1024},
        "critic": {
            "hidden_size": 32,
            "states": 512,
            "updates": 1,
            "imagined_updates": 0,
            "learning_rate": 2e-3,
            "polyak": 0.05,
        },
        "planner": {"horizon": 2, "candidates": 16, "elites": 4, "policy_candidates": 2},
        "explore": {"random_episodes": 2},
        "train": {
            "batch_size": 4,
            "sequence_length": 6,
            "burn_in": 1,
            "warmup_steps": 0,
            "early_ratio": 0.0,
        },
    },
}

# What a run aims for when it is given no total: updates offline, and simulator steps online.
DEFAULT_STEPS = {"fast": 5000, "large": 50_000, "planet": 100_000, "debug": 200}
DEFAULT_ENV_STEPS = {"fast": 100_000, "large": 500_000, "planet": 1_000_000, "debug": 1000}


def offline_steps(preset: str, rows: int) -> int:
    """The default total for logs of so many rows. Preset `fast` learns small ones sooner."""
    most = DEFAULT_STEPS[preset]
    return min(most, max(1000, int(round(0.4 * rows, -2)))) if preset == "fast" else most
