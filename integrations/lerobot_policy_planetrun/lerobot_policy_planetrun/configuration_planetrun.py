"""An export describes itself, so the configuration adds only what LeRobot asks of it."""

import dataclasses
import json
from pathlib import Path
from typing import NoReturn

from lerobot.configs import PreTrainedConfig

NO_TRAINING = "LeRobot cannot train this policy. Use planetrun import and planetrun train."


@PreTrainedConfig.register_subclass("planetrun")
@dataclasses.dataclass
class PlanetrunConfig(PreTrainedConfig):
    device: str | None = "cpu"
    push_to_hub: bool = False

    observation_delta_indices = action_delta_indices = reward_delta_indices = None

    @property
    def export(self) -> Path:
        if not (self.pretrained_path and Path(self.pretrained_path, "planetrun.json").is_file()):
            raise ValueError(
                "Give the folder of planetrun export --format litert as --policy.path."
            )
        return Path(self.pretrained_path)

    @property
    def action_feature_names(self) -> list[str] | None:
        """LeRobot puts a robot's motors, and their readings, in this order."""
        return json.loads((self.export / "planetrun.json").read_bytes())["names"].get("action")

    def validate_features(self) -> None:
        """The policy checks each observation as it comes."""

    def get_optimizer_preset(self) -> NoReturn:
        raise NotImplementedError(NO_TRAINING)

    def get_scheduler_preset(self) -> None:
        return None
