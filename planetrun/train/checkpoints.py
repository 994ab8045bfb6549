"""Saves and restores everything that a run needs to go on."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from planetrun import checkpoint_files
from planetrun.config.settings import Settings
from planetrun.data.replay import Replay
from planetrun.rundir import RunDir
from planetrun.train.budget import Counters
from planetrun.train.optim.optimizer import Optimizer

_KEPT = 3


class Checkpoints:
    def __init__(
        self,
        run: RunDir,
        settings: Settings,
        weights: checkpoint_files.Weights,
        optimizers: Mapping[str, Optimizer],
        buffers: Mapping[str, Any],
        replay: Replay,
    ) -> None:
        self._run, self._every = run, settings.train.checkpoint_every
        self._weights, self._optimizers, self._replay = weights, dict(optimizers), replay
        self._buffers, self._saved_step = dict(buffers), 0
        with tf.device("CPU:0"):
            self._counters_json, self._replay_json = tf.Variable(""), tf.Variable("")

    def exist(self) -> bool:
        return bool(checkpoint_files.steps(self._run.checkpoints))

    def due(self, step: int) -> bool:
        return step // self._every > self._saved_step // self._every

    def restore(self, set_aside: bool) -> Counters:
        """Restores the newest whole checkpoint, if there is one, and takes in the episodes.

        Args:
            set_aside: Moves newer, damaged checkpoints out of the way of those to come.
        """
        if not self.exist():
            self._replay.refresh()
            return Counters()
        directory = self._run.checkpoints
        self._saved_step, version = checkpoint_files.restore(directory, self._weights, self._rest)
        counters, replay = (json.loads(x.numpy()) for x in (self._counters_json, self._replay_json))
        if version == 1:
            replay = self._replay.state_from_names(counters.pop("held_out"), replay)
        self._replay.restore(replay)
        if set_aside:
            checkpoint_files.set_aside_after(directory, self._saved_step)
        return Counters(**counters)

    def save(self, counters: Counters) -> None:
        self._counters_json.assign(json.dumps(dataclasses.asdict(counters)))
        self._replay_json.assign(json.dumps(self._replay.state()))
        parts = self._rest(checkpoint_files.VERSION)
        checkpoint_files.save(self._run.checkpoints, counters.step, _KEPT, self._weights, **parts)
        self._run.publish()
        self._saved_step = counters.step

    def save_if_best(self, counters: Counters, score: float) -> None:
        if counters.best_score is None or score >= counters.best_score:
            counters.best_score = score
            checkpoint_files.save(self._run.best, counters.step, 1, self._weights)

    def _rest(self, version: int) -> dict[str, Any]:
        """What a checkpoint of a format version holds beside the weights."""
        if version == 1:
            optimizers = {name: o.by_position() for name, o in self._optimizers.items()}
            rest = {"optimizers": optimizers, "priorities": self._replay_json}
        else:
            rest = {"optimizers": self._optimizers, "replay": self._replay_json}
        return rest | self._buffers | {"counters": self._counters_json}
