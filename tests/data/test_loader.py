"""What the loaders give each replica, and what that costs."""

import numpy as np
import pytest
import tensorflow as tf

from planetrun.data.loader import Loader, StagedLoader


class Numbered:
    """A sampler whose window w of update s holds 10 s + w."""

    size = 4

    def __init__(self):
        self.drawn = []

    def blank(self, size):
        return {"rows": {"x": np.zeros((size, 1), np.int64)}}

    def batch(self, step, share=slice(None)):
        self.drawn.append(step)
        return {"rows": {"x": 10 * step + np.arange(self.size)[share, None]}}


@pytest.fixture
def traces(monkeypatch):
    """Grows by one for each function that TensorFlow traces, its own included."""
    made, make = [], tf.Graph.__init__
    monkeypatch.setattr(tf.Graph, "__init__", lambda self: made.append(None) or make(self))
    return made


@pytest.mark.parametrize(("kind", "replicas"), [(Loader, 1), (Loader, 2), (StagedLoader, 2)])
def test_only_the_first_call_traces_and_no_range_is_overrun(traces, kind, replicas):
    two = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    strategy, sampler = two if replicas == 2 else tf.distribute.get_strategy(), Numbered()
    loader, counts = kind(sampler, strategy), []

    @tf.function(autograph=False)
    def update(batches):
        seen = strategy.run(lambda batch: batch["rows"]["x"][:, 0], (batches.get_next(),))
        return strategy.experimental_local_results(seen)

    for steps, calls in ((range(3), [1, 2]), (range(3, 4), [1]), (range(20, 27), [3, 3, 1])):
        sampler.drawn, seen = [], []
        with loader.serving(steps) as take:
            for count in calls:
                batches = take(count)
                seen += [update(batches) for _ in range(count)]
                counts.append(len(traces))
        assert sampler.drawn == list(steps)
        expected = 10 * np.array(steps)[:, None, None] + np.arange(4).reshape(replicas, -1)
        np.testing.assert_array_equal(seen, expected)
    assert counts[0] > 0 and counts[1:] == counts[:1] * 5


def test_a_worker_gets_its_own_windows_of_each_update():
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    feed = Loader(sampler := Numbered(), strategy, worker=1, workers=2).batches(5, 8)
    seen = [feed.get_next()["rows"]["x"].values for _ in range(3)]
    assert np.squeeze(seen).tolist() == [[52, 53], [62, 63], [72, 73]]
    assert sampler.drawn == [5, 6, 7]
