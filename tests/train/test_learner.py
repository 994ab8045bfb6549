import copy
import threading

import numpy as np
import pytest
import tensorflow as tf
from support import counting_episode, folded_inputs, save

from planetrun.agent import factory
from planetrun.agent.interface import Tracing
from planetrun.config import resolve
from planetrun.config.settings import TrainSettings
from planetrun.data import copying
from planetrun.data.catalog import Catalog
from planetrun.data.loader import Loader
from planetrun.data.store import Store
from planetrun.data.windows import Sampler
from planetrun.train.distribute import Team
from planetrun.train.optim import whitening
from planetrun.train.optim.optimizer import Optimizer
from planetrun.train.report.probes import Probes
from planetrun.train.update import Learner

ONE = tf.distribute.get_strategy()
# Shared, because the collectives of two such strategies in one process would collide.
TWO = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


def parts(directory, *assignments):
    settings = resolve.resolve({"preset": "debug"}, resolve.parse_assignments(assignments))
    catalog = Catalog([Store(directory)], 100)
    names, spec = catalog.refresh(), catalog.infer_spec()
    sampler = Sampler(catalog, spec, settings, factory.build(settings, spec).noise_shapes)
    sampler.use(names)
    sampler.examples.copied = copying.select({x: catalog.episodes[x] for x in names[1:]}, ())
    sampler.bonus = 0.1
    return settings, spec, sampler


def run(directory, strategy, *assignments, xla=False, calls=(1, 1, 1)):
    """Gives the weights after some updates, the metrics of the last, and the weights before."""
    settings, spec, sampler = parts(directory, *assignments, f"train.xla={xla}")
    learner = Learner(settings, spec, Team(strategy, "cpu"))
    shown = list(sampler.examples.first_demonstrations())
    learner.fit({k: x[0] for k, x in sampler.batch(0)["observation"].items()}, shown)
    before = weights(learner)
    batches = Loader(sampler, strategy).batches(0, sum(calls))
    updates = [made for count in calls for made in learner.update(batches, [1.0] * count)]
    assert np.abs(weights(learner) - before).max() > 1e-3
    return weights(learner), updates[-1].metrics, before


def weights(learner):
    return np.concatenate([v.numpy().ravel() for v in learner.agent.networks.variables])


def assert_same(first, second):
    np.testing.assert_allclose(first[0], second[0], atol=2e-5)
    assert first[1] == pytest.approx(second[1], rel=1e-3, abs=1e-5)


@pytest.fixture(scope="module")
def ragged(tmp_path_factory):
    """Episodes so short that replicas get different amounts of padding."""
    directory, rng = tmp_path_factory.mktemp("ragged"), np.random.default_rng(0)
    for i, steps in enumerate([1, 2, 3, 9]):
        image = rng.integers(256, size=(steps + 1, 72, 8, 3), dtype=np.uint8)
        ending = np.arange(steps + 1) == steps
        save(directory, f"{i}", counting_episode(steps) | {"image": image, "is_terminal": ending})
    return directory


# SGD, since Adam would hide a gradient of the wrong size. The norm is low enough to clip.
EXACT = (
    "train.optimizer=sgd",
    "train.clip_norm=5",
    "train.learning_rate=0.01",
    "train.averaging=0.5",
    "critic.updates=2",
    "critic.imagined_updates=1",
    "model.ensemble=2",
    "model.editor=4",
    "model.imitation=true",
    "critic.states=64",
    "loss.decoded_frames=3",
)


@pytest.fixture(scope="module")
def plain(ragged):
    result = run(ragged, ONE, *EXACT)
    assert result[1]["gradients/norm/model"] > 5
    return result


@pytest.mark.usefixtures("unoptimised")
def test_two_replicas_make_the_update_of_one(ragged, plain):
    assert_same(run(ragged, TWO, *EXACT), plain)


@pytest.mark.usefixtures("unoptimised")
def test_the_whole_update_compiles_under_xla_and_matches(ragged, plain):
    assert_same(run(ragged, ONE, *EXACT, xla=True), plain)


@pytest.mark.usefixtures("unoptimised")
def test_the_whole_update_compiles_in_bfloat16_and_nearly_matches(ragged, plain):
    after, metrics, _ = run(ragged, ONE, *EXACT, "train.precision=bfloat16", xla=True)
    assert 0 < np.linalg.norm(after - plain[0]) < 0.1 * np.linalg.norm(plain[0] - plain[2])
    assert metrics["loss/total"] == pytest.approx(plain[1]["loss/total"], rel=0.02)


@pytest.mark.usefixtures("unoptimised")
def test_several_updates_a_call_match(ragged, plain):
    assert_same(run(ragged, ONE, *EXACT, calls=(3,)), plain)


@pytest.mark.usefixtures("unoptimised")
def test_xla_on_each_of_two_replicas_matches_with_adam_and_the_published_model(ragged, monkeypatch):
    # XLA would draw this model's pixel noise from a stream of its own.
    monkeypatch.setattr(
        tf.random,
        "stateless_uniform",
        lambda shape, seed: tf.fill(shape, tf.cast(seed[0] % 100, tf.float32) / 100),
    )
    settings = (
        "model.style=published",
        "model.encoder=conv",
        "model.decoder=conv",
        "model.channels=2",
        "model.landmarks=0",
        "loss.prior_reward=0",
        "train.averaging=0",
        "critic.enabled=false",
        "train.epsilon=1",
    )
    assert_same(run(ragged, TWO, *settings, xla=True), run(ragged, ONE, *settings))


@pytest.mark.parametrize("codec", [(), ("model.encoder=conv", "model.decoder=conv")])
def test_another_batch_needs_no_other_program(ragged, codec):
    settings, spec, sampler = parts(ragged, *EXACT, *codec)
    step = Learner(settings, spec, Team(ONE, "cpu")).step
    assert folded_inputs(step, sampler.batch(0), 1.0) == 0


def test_every_shape_in_the_update_is_static(ragged):
    settings, spec, sampler = parts(ragged)
    step = tf.function(Learner(settings, spec, Team(ONE, "cpu")).step, autograph=False)
    graph = step.get_concrete_function(sampler.batch(0), tf.constant(1.0)).graph
    floats = [x for op in graph.get_operations() for x in op.outputs if x.dtype.is_floating]
    assert len(floats) > 1000 and [x.name for x in floats if not x.shape.is_fully_defined()] == []
    assert tf.uint8 in {x.dtype for x in graph.inputs}


@pytest.mark.usefixtures("unoptimised")
def test_padding_reaches_no_loss_and_no_gradient(ragged):
    settings, spec, sampler = parts(ragged, "train.burn_in=0", "train.batch_size=8")
    agent, batch = Learner(settings, spec, Team(ONE, "cpu")).agent, sampler.batch(1)
    rng, noisy, padding = np.random.default_rng(0), copy.deepcopy(batch), batch["mask"] == 0
    for (
        variable
    ) in agent.networks.trainable_variables:  # Some start at zero, and would hide a leak.
        variable.assign_add(0.1 * rng.standard_normal(variable.shape, np.float32))
    for array in (
        *noisy["observation"].values(),
        noisy["action"],
        noisy["reward"],
        noisy["terminal"],
    ):
        array[padding] = 1

    @tf.function(autograph=False)
    def outcome(batch):
        metrics, by_window, gradients, replayed = agent.losses(batch, Tracing())
        return tf.nest.flatten([gradients, list(replayed), metrics, by_window])

    assert padding.any()
    for clean, dirty in zip(outcome(batch), outcome(noisy), strict=True):
        np.testing.assert_array_equal(clean, dirty)


def test_no_sum_in_an_update_has_an_order_that_depends_on_timing(ragged):
    settings, spec, sampler = parts(ragged)
    step = tf.function(Learner(settings, spec, Team(ONE, "cpu")).step, autograph=False)
    batch = tf.nest.map_structure(tf.constant, sampler.batch(0))
    graph = step.get_concrete_function(batch, tf.constant(1.0)).graph.as_graph_def()
    nodes = [*graph.node, *(x for function in graph.library.function for x in function.node_def)]
    assert {node.attr["N"].i for node in nodes if node.op == "AddN"} == {2}


def test_an_update_reports_the_wait_for_its_batch(ragged):
    settings, spec, sampler = parts(ragged, "critic.enabled=false")
    ready = threading.Event()

    class Held:
        """Batches that arrive only once `ready` is set."""

        def get_next(self):
            delay = tf.numpy_function(lambda: np.float32(ready.wait()), [], tf.float32)
            with tf.control_dependencies([delay]):
                return tf.nest.map_structure(tf.identity, sampler.batch(0))

    learner, batches = Learner(settings, spec, Team(ONE, "cpu")), Held()
    ready.set()
    learner.update(batches, [1.0])
    ready.clear()
    threading.Timer(1.0, ready.set).start()
    assert learner.update(batches, [1.0])[0].waited > 0.5


def step_optimizer(gradients, **settings):
    weight, follower = tf.Variable([[1.0, 1.0]]), tf.Variable([[0.0, 0.0]])
    optimizer = Optimizer(
        {"weight": weight},
        TrainSettings(**{"averaging": 0} | settings),
        0.1,
        [follower],
        0.5,
        whiten=True,
    )
    made = []
    for gradient in gradients:
        made.append(ONE.run(optimizer.apply, ([tf.constant([gradient])], 1.0))[1])
        optimizer.prepare(0, 1)
    return weight.numpy()[0], follower.numpy()[0], made


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"optimizer": "adam"}, [0.9, 1.1]),
        ({"optimizer": "rmsprop"}, [0.9, 1.1]),
        ({"optimizer": "sgd"}, [0.7, 1.4]),
        ({"optimizer": "sgd", "clip_norm": 1}, [0.94, 1.08]),
        ({"optimizer": "sgd", "weight_decay": 0.5}, [0.65, 1.35]),
        # The average moves half of the step of 0.1, and the weights lead it by a tenth of the rest.
        ({"optimizer": "adam", "averaging": 0.5}, [0.945, 1.055]),
    ],
)
def test_one_optimizer_step(settings, expected):
    weight, follower, _ = step_optimizer([[3.0, -4.0]], **settings)
    assert weight == pytest.approx(expected, abs=1e-4) and follower == pytest.approx(weight / 2)


@pytest.mark.parametrize("optimizer", ["whitened", "adam", "sgd"])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("averaging", [0, 0.1])
def test_a_non_finite_gradient_changes_nothing(optimizer, bad, averaging):
    settings = {"optimizer": optimizer, "weight_decay": 0.1, "averaging": averaging}
    *skipped, made = step_optimizer([[3.0, -4.0], [bad, 1.0], [1.0, 2.0]], **settings)
    np.testing.assert_array_equal(
        skipped, step_optimizer([[3.0, -4.0], [1.0, 2.0]], **settings)[:2]
    )
    assert made == [True, False, True]


def test_a_whitener_decorrelates_the_gradients_that_it_saw():
    whitener, gradient = whitening.Whitener(2), tf.constant([[2.0, 1.0, 0.0], [2.0, 0.0, 1.0]])
    whitener.refresh()
    np.testing.assert_array_equal(whitener.matrix, np.eye(2))
    whitening.accumulate(whitener.covariance, gradient, tf.constant(1.0))
    whitener.refresh()
    white = (whitener.matrix @ gradient).numpy()
    np.testing.assert_allclose(white @ white.T, 5 * np.eye(2), atol=0.03)


def test_whitening_fits_correlated_inputs_sooner_than_adam():
    rng = np.random.default_rng(0)
    inputs = np.float32(rng.normal(size=(64, 1)) + 0.1 * rng.normal(size=(64, 8)))
    target = inputs @ rng.standard_normal((8, 8), np.float32)

    def error(name):
        weight = tf.Variable(tf.zeros([8, 8]))
        optimizer = Optimizer(
            {"weight": weight}, TrainSettings(optimizer=name, averaging=0), 0.03, whiten=True
        )
        for step in range(140):
            optimizer.prepare(step, 1)
            ONE.run(optimizer.apply, ([inputs.T @ (inputs @ weight - target)], 1.0))
        return np.mean((inputs @ weight - target) ** 2)

    assert error("whitened") < error("adam") / 5


def test_a_call_of_several_updates_ends_where_whitening_is_refreshed():
    def allowed(name):
        optimizer = Optimizer(
            {"weight": tf.Variable(tf.eye(2))}, TrainSettings(optimizer=name), 1, whiten=True
        )
        return [optimizer.prepare(step, 25) for step in (0, 25, 40, 79)]

    assert (allowed("whitened"), allowed("adam")) == ([25, 15, 25, 1], [25] * 4)


def test_summaries_show_full_windows_from_anywhere_in_an_episode(tmp_path):
    save(tmp_path, "0", counting_episode(40))
    settings, spec, sampler = parts(tmp_path, "train.batch_size=16")
    batch = sampler.batch(0)
    batch["mask"][:] = [1, 1, 1, 1, 1, 1, 0]  # From a reset, and cut short.
    batch["mask"][-4:] = [0, 1, 1, 1, 1, 1, 1]  # After a burn-in.
    mirror = factory.Mirror(factory.build(settings, spec), settings, spec, "CPU:0", copy=False)
    shown = [true["state"] for true, _ in Probes(mirror, spec).predictions(batch)]
    np.testing.assert_array_equal(shown, batch["observation"]["state"][-4:])
