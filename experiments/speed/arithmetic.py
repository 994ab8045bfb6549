"""Counts the arithmetic in the matrix products and convolutions of one update."""

import math
from pathlib import Path
from unittest import mock

import tensorflow as tf

from planetrun.data.catalog import Catalog
from planetrun.data.store import Store
from planetrun.data.windows import Sampler
from planetrun.rundir import RunDir
from planetrun.train.distribute import Team
from planetrun.train.update import Learner


def flop_of_update(run: Path, store: Path) -> int:
    """Of an offline run. What is inside a symbolic loop is left out, so it is a lower bound."""
    settings, spec = RunDir(run).read_config()
    catalog = Catalog([Store(store)], 2048)
    names = catalog.refresh()
    learner = Learner(settings, spec, Team(tf.distribute.get_strategy(), "cpu"))
    sampler = Sampler(catalog, spec, settings, learner.agent.noise_shapes)
    sampler.use(names)
    batch = tf.nest.map_structure(tf.constant, sampler.batch(0))
    tf.config.run_functions_eagerly(True)  # Puts nested functions into the one graph.
    with mock.patch.object(tf, "cond", lambda _, taken, __: taken()):
        step = tf.function(learner.step, autograph=False)
        graph = step.get_concrete_function(batch, tf.constant(1.0)).graph
    # A gradient makes products that nothing reads, and those never run.
    needed, todo = set(), [x.op for x in graph.outputs] + list(graph.control_outputs)
    while todo:
        if (op := todo.pop()) not in needed:
            needed.add(op)
            todo += [x.op for x in op.inputs] + op.control_inputs
    return 2 * sum(map(_multiply_adds, needed))


def _multiply_adds(op: tf.Operation) -> int:
    if op.type in ("MatMul", "BatchMatMulV2"):
        transposed = op.get_attr("transpose_a" if op.type == "MatMul" else "adj_x")
        return math.prod(op.outputs[0].shape) * op.inputs[0].shape[-2 if transposed else -1]
    if not op.type.startswith("Conv2D"):
        return 0
    kernel = op.outputs[0] if op.type == "Conv2DBackpropFilter" else op.inputs[1]
    result = op.outputs[0] if op.type == "Conv2D" else op.inputs[2]
    return math.prod(result.shape[:3]) * math.prod(kernel.shape)
