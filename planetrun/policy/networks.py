"""All the weights of an agent."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from planetrun import variables
from planetrun.config.settings import Settings
from planetrun.model import custom
from planetrun.model.direct import DirectModel
from planetrun.model.editor import Editor
from planetrun.model.ensemble import Ensemble
from planetrun.model.layers import Maker
from planetrun.model.published import PublishedModel
from planetrun.model.world import WorldModel
from planetrun.policy.actor_critic import Policy, Q
from planetrun.policy.distance import Distance
from planetrun.policy.imitation.learner import Imitation
from planetrun.policy.monitor.monitor import Monitor
from planetrun.specs import Spec

_OPTIONAL = ("distance", "editor", "ensemble", "imitation")


class Networks(tf.Module):
    """The world model and, as the run needs them, the learners that go with it."""

    distance: Distance | None = None
    editor: Editor | None = None
    ensemble: Ensemble | None = None
    imitation: Imitation | None = None

    def __init__(
        self, settings: Settings, spec: Spec, precision: str = "float32", blocked: bool = False
    ) -> None:
        super().__init__()
        model, rng = settings.model, np.random.default_rng(settings.seed)
        maker = Maker(rng, tf.as_dtype(precision), model.style == "normed", blocked)
        self.has_critic = settings.critic.enabled and spec.reward
        self._make_learners(maker, settings, spec)
        if model.ensemble:
            inputs = self.world.features + spec.action.size
            self.ensemble = Ensemble(maker, model.ensemble, inputs, self.world.novel_size)
        if model.editor and spec.keys("image") and isinstance(self.world, DirectModel):
            self.editor = Editor(maker, spec, model, self.world)
        self.monitor = Monitor(spec)
        method = settings.planner.method
        # By its name, so that one planner's saved weights never meet another's.
        self.planners = {method: custom.planner(settings, spec)} if ":" in method else {}

    def _make_learners(self, maker: Maker, settings: Settings, spec: Spec) -> None:
        kind = DirectModel if maker.normed else PublishedModel
        self.world: WorldModel = kind(maker, spec, settings)
        world, critic = self.world, settings.critic
        if self.has_critic:
            self.actor = Policy(maker, spec.action, world.gains, critic)
            self.q, self.target_q = (
                Q(maker, spec.action, world.gains, critic.hidden_size, 1 + world.novel_size, name)
                for name in ("q", "target_q")
            )
            variables.copy(self.q, self.target_q)
        if maker.normed:
            self.distance = Distance(maker, world.compared, -(-settings.model.hidden_size // 2))
        if settings.model.imitation:
            self.imitation = Imitation(maker, settings, spec)

    def parts(self, saved_keys: Iterable[str] | None) -> dict[str, Any]:
        """All, or what to restore from a checkpoint with these keys, whose planner may differ."""
        names = ["world", *(["actor", "q", "target_q"] if self.has_critic else [])]
        names += [name for name in _OPTIONAL if getattr(self, name)]
        # As TensorFlow writes names in keys.
        starts = tuple(f"networks/planners/{name.replace('.', '..')}/" for name in self.planners)
        # Released checkpoints have no monitor.
        wanted = {"planners": starts, "monitor": ("networks/monitor/",)}
        keys = None if saved_keys is None else list(saved_keys)
        names += [x for x in wanted if keys is None or any(k.startswith(wanted[x]) for k in keys)]
        return {name: getattr(self, name) for name in names}
