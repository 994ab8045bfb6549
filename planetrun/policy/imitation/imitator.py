"""One decision of a run that imitates: play a chunk, and with rewards try to improve on it."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from planetrun.config.settings import Settings
from planetrun.policy import critic_losses
from planetrun.policy.controller import Controller, Noise, legalise
from planetrun.policy.imitation.learner import Imitation
from planetrun.policy.imitation.memory import UNTRIED
from planetrun.policy.imitation.network import join_vectors
from planetrun.policy.imitation.profile import LONGEST_PLAYED
from planetrun.specs import Spec

Tensors = Mapping[str, tf.Tensor]

_TRIED = 8  # The chunks that count as played lately.
# How far from the copied action towards each of the controller's own the candidates lie.
_STEPS_TOWARDS = np.array([0.25, 0.5, 1.0], np.float32)


class Imitator:
    """Follows `agent.interface.Policy`."""

    def __init__(
        self, imitation: Imitation, controller: Controller, settings: Settings, spec: Spec
    ) -> None:
        self._imitation, self._controller = imitation, controller
        self._network, self._profile = imitation.network, imitation.profile
        self._settings, self._spec = settings, spec
        self._seen = [f"seen{number}" for number in range(len(self._network.shapes))]
        self.noise = controller.noise

    def initial_state(self, envs: int) -> dict[str, tf.Tensor]:
        """The controller's, with the last view, the rest of the chunk, and the entries played."""
        shapes: dict[str, tuple[int, ...]] = dict(
            zip(self._seen, self._network.shapes, strict=True)
        )
        shapes["chunk"] = (LONGEST_PLAYED, self._spec.action.size)
        blanks = {name: tf.zeros([envs, *shape]) for name, shape in shapes.items()}
        blanks["tried"] = tf.fill([envs, _TRIED], UNTRIED)
        return self._controller.initial_state(envs) | blanks

    def act(
        self, observation: Tensors, state: Tensors, noise: Noise, goal: Tensors
    ) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        now, pose = self._network.view(observation), join_vectors(self._spec, observation)
        time = state["time"][0]
        task = state["task"] if "task" in state else tf.zeros_like(state["time"])

        def recalled() -> tuple[tf.Tensor, tf.Tensor]:
            seen = zip(self._seen, now, strict=True)
            before = [tf.where(time > 0, state[name], part) for name, part in seen]
            chunk, entry = self._imitation.chunk(now, before, pose, task, state["tried"])
            return chunk[:, :LONGEST_PLAYED], tf.concat([entry[:, None], state["tried"][:, :-1]], 1)

        def steadied(action: tf.Tensor) -> tf.Tensor:
            action = self._profile.limit(action, state["action"], pose, state["time"] == 0)
            return legalise(self._spec.action, action)

        due = time % tf.cast(self._profile.played, tf.int32) == 0
        chunk, tried = tf.cond(due, recalled, lambda: (state["chunk"], state["tried"]))
        belief = self._controller.believe(observation, state)
        changed = dict(zip(self._seen, now, strict=True)) | {"tried": tried}
        changed |= {"belief": belief, "chunk": tf.concat([chunk[:, 1:], chunk[:, -1:]], 1)}
        copied = steadied(chunk[:, 0])
        if not self._spec.reward:
            return copied, changed
        own, plan = self._controller.proposals(belief, state, noise)
        firsts = self._between(copied, own)
        if not self._settings.train.online:  # In an env, it finds out what other actions do.
            firsts = tf.stack(list(map(steadied, tf.unstack(firsts, axis=1))), 1)
        imitation, settings = self._imitation, self._settings
        weight = critic_losses.uncertainty_penalty(imitation, settings)
        scores = self._controller.value_of_firsts(belief, firsts, plan, weight, noise)
        scores -= critic_losses.cloning_penalty(imitation, settings, firsts, copied[:, None])
        return tf.gather(firsts, tf.argmax(scores, -1), batch_dims=1), changed | {"plan": plan}

    def candidates(self, belief: tf.Tensor, noise: Noise) -> tuple[tf.Tensor, tf.Tensor] | None:
        return self._controller.candidates(belief, noise) if self._spec.reward else None

    def _between(self, copied: tf.Tensor, own: tf.Tensor) -> tf.Tensor:
        """Candidates `[N, M, A]`: the copied action first, and steps from it to `[N, P, A]`."""
        copied = copied[:, None]
        if self._spec.action.discrete:
            return tf.concat([copied, own], 1)
        return tf.concat([copied, *(copied + x * (own - copied) for x in _STEPS_TOWARDS)], 1)
