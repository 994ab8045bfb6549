"""All the weights of an agent."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from planetrun import variables
from planetrun.config.settings import Settings
from planetrun.model import custom
from planetrun.model.ensemble import Ensemble
from planetrun.model.layers import Maker
from planetrun.model.world import WorldModel
from planetrun.policy.actor_critic import Policy, TwinQ
from planetrun.policy.imitation.learner import Imitation
from planetrun.specs import Spec


class Networks(tf.Module):
    """The world model and, as the run needs them, its ensemble, the actor and Q, and imitation."""

    def __init__(
        self, settings: Settings, spec: Spec, precision: str = "float32", blocked: bool = False
    ) -> None:
        super().__init__()
        model, critic = settings.model, settings.critic
        rng = np.random.default_rng(settings.seed)
        maker = Maker(rng, tf.as_dtype(precision), model.style == "normed", blocked)
        self.world = WorldModel(maker, spec, settings)
        self.has_critic = critic.enabled and spec.reward
        features = self.world.features
        if self.has_critic:
            self.actor = Policy(maker, spec.action, features, critic)
            self.q = TwinQ(maker, spec.action, features, critic.hidden_size, "q")
            self.target_q = TwinQ(maker, spec.action, features, critic.hidden_size, "target_q")
            variables.copy(self.q, self.target_q)
        self.ensemble = None
        if model.ensemble:
            inputs = features + spec.action.size
            self.ensemble = Ensemble(maker, model.ensemble, inputs, model.stoch_size)
        self.imitation = Imitation(maker, settings, spec) if model.imitation else None
        method = settings.planner.method
        # By its name, so that one planner's saved weights never meet another's.
        self.planners = {method: custom.planner(settings, spec)} if ":" in method else {}

    def trained(self) -> dict[str, tf.Module]:
        """The modules that learn from windows, with an optimizer each."""
        critic = {"q": self.q, "actor": self.actor} if self.has_critic else {}
        ensemble = {"ensemble": self.ensemble} if self.ensemble else {}
        return {"model": self.world} | critic | ensemble

    def parts(self, saved_keys: Iterable[str] | None) -> dict[str, Any]:
        """All, or what to restore from a checkpoint with these keys, whose planner may differ."""
        names = ["world", *(["actor", "q", "target_q"] if self.has_critic else [])]
        names += [name for name in ("ensemble", "imitation") if getattr(self, name)]
        # As TensorFlow writes names in keys.
        starts = tuple(f"networks/planners/{name.replace('.', '..')}/" for name in self.planners)
        saved = saved_keys is None or any(key.startswith(starts) for key in saved_keys)
        return {name: getattr(self, name) for name in names + ["planners"] * saved}
