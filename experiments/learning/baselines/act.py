"""LeRobot's ACT (Zhao et al., 2023) on Push-T from pixels, scored as its core-minutes double.

    pip install 'lerobot[pusht]==0.7.1'    # With Python 3.12, in a venv of its own.
    python -m experiments.learning.baselines.act STORE

STORE is the bench's folder of `pusht-pixels` episodes. ACT has LeRobot's sizes. Its defaults are
for 50 Hz and for hours of a GPU, so it gets planetrun's chunks and ten times the learning rate.
"""

import argparse
import json
import time
from collections.abc import Sequence
from pathlib import Path

import gym_pusht  # noqa: F401
import gymnasium as gym
import huggingface_hub
import numpy as np
import safetensors.torch
import torch
from lerobot.configs.types import FeatureType, PolicyFeature
from lerobot.policies.act.configuration_act import ACTConfig
from lerobot.policies.act.modeling_act import ACTPolicy

from experiments.learning.job import Episode, read_episodes
from experiments.learning.play import play

SAVED = Path(__file__).parents[1] / "results" / "act.json"
MINUTES, STARTS = (5, 10, 20, 40, 80), range(100_000, 100_050)
CHUNK, PLAYED, BATCH, LEARNING_RATE = 16, 8, 8, 1e-4
_IMAGENET = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])


class Act:
    def __init__(self, episodes: Sequence[Episode]) -> None:
        actions = np.concatenate([episode["action"][1:] for episode in episodes])
        self._mean, self._std = actions.mean(0), actions.std(0)  # They suit the pusher's place too.
        config = ACTConfig(
            input_features={
                "observation.image": PolicyFeature(FeatureType.VISUAL, (3, 96, 96)),
                "observation.state": PolicyFeature(FeatureType.STATE, (2,)),
            },
            output_features={"action": PolicyFeature(FeatureType.ACTION, (2,))},
            chunk_size=CHUNK,
            n_action_steps=PLAYED,
            pretrained_backbone_weights=None,
            device="cpu",
        )
        self._policy, self._episodes = ACTPolicy(config), episodes
        file = huggingface_hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
        backbone, weights = self._policy.model.backbone, safetensors.torch.load_file(file)
        backbone.load_state_dict({name: weights[name] for name in backbone.state_dict()})
        groups = self._policy.get_optim_params()  # The backbone keeps its own, lower rate.
        self._adam = torch.optim.AdamW(groups, LEARNING_RATE, weight_decay=1e-4, fused=True)
        self._rows = [(x, row) for x in episodes for row in range(len(x["action"]) - 1)]
        self.reset = self._policy.reset

    def update(self, rng: np.random.Generator) -> None:
        rows = [self._rows[i] for i in rng.integers(len(self._rows), size=BATCH)]
        batch = self._inputs(*([x[key][row] for x, row in rows] for key in ("pixels", "agent_pos")))
        later = np.array([row for _, row in rows])[:, None] + 1 + np.arange(CHUNK)
        chunks = [
            x["action"].take(i, 0, mode="clip") for (x, _), i in zip(rows, later, strict=True)
        ]
        batch["action"] = self._scaled(chunks)
        batch["action_is_pad"] = torch.tensor(later >= [[len(x["action"])] for x, _ in rows])
        self._adam.zero_grad()
        self._policy.train()(batch)[0].backward()
        torch.nn.utils.clip_grad_norm_(self._policy.parameters(), 10.0)
        self._adam.step()

    def act(self, observation: dict[str, np.ndarray]) -> np.ndarray:
        batch = self._inputs([observation["pixels"]], [observation["agent_pos"]])
        return self._policy.select_action(batch)[0].numpy() * self._std + self._mean

    def _inputs(
        self, frames: list[np.ndarray], places: list[np.ndarray]
    ) -> dict[str, torch.Tensor]:
        images = (np.float32(frames) / 255 - _IMAGENET[0]) / _IMAGENET[1]
        return {
            "observation.image": torch.tensor(images).permute(0, 3, 1, 2),
            "observation.state": self._scaled(places),
        }

    def _scaled(self, places: list[np.ndarray]) -> torch.Tensor:
        return torch.tensor((np.float32(places) - self._mean) / self._std)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    agent, rng = Act(read_episodes(parser.parse_args().store)), np.random.default_rng(0)
    env = gym.make("gym_pusht/PushT-v0", obs_type="pixels_agent_pos", disable_env_checker=True)
    curve, seconds, updates = [], 0.0, 0
    for minutes in MINUTES:
        while seconds < 60 * minutes:
            began = time.process_time()
            agent.update(rng)
            seconds, updates = seconds + time.process_time() - began, updates + 1
        found = play(agent, env, STARTS, "highest reward")
        scores = {key: round(found[key], 3) for key in ("score", "success_rate", "episodes")}
        curve.append({"core_minutes": minutes, "updates": updates, **scores})
        SAVED.write_text(json.dumps(curve, indent=1) + "\n", "utf-8")
        print(curve[-1], flush=True)


if __name__ == "__main__":
    main()
