"""Backpropagation that gives the same bits every time."""

from collections.abc import Sequence

import tensorflow as tf


def gradients(loss: tf.Tensor, variables: Sequence[tf.Variable]) -> list[tf.Tensor]:
    """Call it in a traced function. A variable that takes no part in the loss gets zeros.

    A tape sums a tensor's gradients with AddN, which starts from whichever of them no other
    operation still needs. That depends on timing, and so would the rounding. Sums of two do not.
    """
    found = tf.gradients(
        loss,
        list(variables),
        aggregation_method=tf.AggregationMethod.EXPERIMENTAL_TREE,
        unconnected_gradients="zero",
    )
    # They are placed only by colocation, and a reduction over workers needs a named device.
    return list(map(tf.identity, found))
