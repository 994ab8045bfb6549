"""`--init` keeps what was learned, and fits the new run's cameras and units."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from planetrun.actions import ActionSpec
from planetrun.agent import factory
from planetrun.agent.interface import Trained
from planetrun.config import resolve
from planetrun.observations import ObservationSpec
from planetrun.rundir import RunDir
from planetrun.specs import Spec

SETTINGS = resolve.resolve({"preset": "debug", "model": {"imitation": True, "ensemble": 2}})
RNG = np.random.default_rng(0)
PLACES = RNG.normal(size=(40, 3)).astype("f")
BLACK = np.zeros((40, 16, 16, 3), np.uint8)


def fitted(frames=BLACK, places=PLACES, low=(-1, -1), high=(1, 1), source=None):
    shapes = {"image": ("image", (16, 16, 3), "uint8"), "state": ("vector", (3,), "float32")}
    observations = {
        key: ObservationSpec(kind=kind, shape=shape, dtype=dtype, raw_shape=shape)
        for key, (kind, shape, dtype) in shapes.items()
    }
    action = ActionSpec(discrete=False, shape=(2,), low=low, high=high, source="logs")
    spec, settings = Spec(observations=observations, action=action), SETTINGS
    agent = factory.build(settings.model_copy(update={"seed": int(bool(source))}), spec)
    agent.fit({"image": frames, "state": places}, [], source)
    return Trained(RunDir(Path("source")), settings, spec, agent, 0)


def test_another_camera_of_the_same_shape_gets_its_own_background_and_contrast():
    source, grainy = fitted(), RNG.integers(100, 140, BLACK.shape).astype(np.uint8)
    old, new = (
        source.agent.networks.world,
        fitted(source=source, frames=grainy).agent.networks.world,
    )
    assert abs(new.cameras[0].layout.background.numpy().mean() - 120) < 2
    assert new.cameras[0].contrast[0] > 100 * old.cameras[0].contrast[0]
    np.testing.assert_array_equal(new.cameras[0].mix.kernel, old.cameras[0].mix.kernel)


@pytest.mark.parametrize(
    ("factors", "kept"),
    [((2, 0.5, 1e-3), [1, 1, 1]), ((1, 1, 1e3), [1, 1, 0]), ((1e-3, 1e-3, 1e-3), [0, 0, 0])],
)
def test_vectors_keep_their_normalisation_unless_their_unit_changed(factors, kept):
    source = fitted()
    new = fitted(source=source, places=PLACES * np.float32(factors)).agent.networks.world.vectors
    expected = source.agent.networks.world.vectors.scale * np.where(kept, 1, factors).astype("f")
    np.testing.assert_allclose(new.scale, expected, 1e-5)


def test_an_action_means_the_same_under_another_logged_range():
    source, found = fitted(), []
    source.agent.networks.actor.net.out.bias.assign([0.2, -0.1, 0, 0])
    for _, _, spec, agent, _ in source, fitted(source=source, low=(-0.5, 0), high=(2, 0.8)):
        world, action = agent.networks.world, spec.action.encode(np.float32([[0.3, 0.6]]))
        state = world.imagine_step(tf.zeros([1, world.features]), action)
        guess = agent.networks.actor.net(state).numpy()[:, :2]
        novelty = agent.networks.ensemble.disagreement(state, action)
        value = agent.networks.q(state, action)
        found.append((state, novelty, value, spec.action.stretch(guess)))
    for ours, theirs in zip(*found, strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-4, 1e-5)
