"""Feeds a sampler's batches to a strategy through tf.data."""

import collections
import contextlib
import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from planetrun.data.windows import Batch, Sampler


class Feed(NamedTuple):
    """Deals batches out to a strategy's replicas, from a plain iterator on each of their hosts.

    It stands in for tf.distribute's own iterator, which traces six functions for each replica
    whenever one is made. A lasting one would not do either, since it reads past a range's end.
    """

    strategy: tf.distribute.Strategy
    iterators: list[tf.data.Iterator]

    def get_next(self) -> Batch:
        parts: list[Batch] = []
        for (host, replicas), iterator in zip(_hosts(self.strategy), self.iterators, strict=True):
            with tf.device(host):
                batch = iterator.get_next()
                pieces = [tf.split(x, replicas) for x in tf.nest.flatten(batch)]
            parts += [tf.nest.pack_sequence_as(batch, x) for x in zip(*pieces, strict=True)]
        # Replicas are numbered across all workers, and the parts are this worker's alone.
        return self.strategy.experimental_distribute_values_from_function(
            lambda context: parts[context.replica_id_in_sync_group % len(parts)]
        )


def _hosts(strategy: tf.distribute.Strategy) -> list[tuple[str, int]]:
    """The CPU of each host that this process feeds, and how many replicas it has, in order."""
    devices = map(tf.DeviceSpec.from_string, strategy.extended.worker_devices)
    cpus = (device.replace(device_type="CPU", device_index=0).to_string() for device in devices)
    return [(cpu, len(list(replicas))) for cpu, replicas in itertools.groupby(cpus)]


class Loader:
    """Prefetches the batches of a stated range of updates, and never reads past it.

    Between ranges the sampler is idle, so it can be given new episodes without a race, and
    without making the run depend on timing. If the sampler fails, its exception is in `error`.
    """

    def __init__(
        self, sampler: Sampler, strategy: tf.distribute.Strategy, worker: int = 0, workers: int = 1
    ) -> None:
        self._sampler, self._strategy = sampler, strategy
        size = sampler.size // workers
        self._share = slice(worker * size, (worker + 1) * size)
        self._blank = sampler.blank(size)
        self._steps = np.zeros(0, np.int64)
        self.error: Exception | None = None
        # Not from_generator, which makes malloc page-fault on every large tensor.
        dataset = tf.data.Dataset.from_tensors(0).flat_map(self._step_numbers).map(self._batch)
        options = tf.data.Options()
        options.experimental_optimization.apply_default_optimizations = False
        options.autotune.enabled = False
        self._dataset = dataset.prefetch(2).with_options(options)

    def batches(self, start: int, stop: int) -> Feed | tf.data.Iterator:
        """The batches of the updates that take the step from `start` to `stop`."""
        self._steps = np.arange(start, stop, dtype=np.int64)
        iterator, alone = iter(self._dataset), self._strategy is tf.distribute.get_strategy()
        return iterator if alone else Feed(self._strategy, [iterator])

    @contextlib.contextmanager
    def serving(self, steps: range) -> Iterator[Callable[[int], Any]]:
        """Yields a function that gives an iterator for the next so many of `steps`."""
        batches = self.batches(steps.start, steps.stop)
        yield lambda count: batches

    @tf.autograph.experimental.do_not_convert
    def _step_numbers(self, _: tf.Tensor) -> tf.data.Dataset:
        steps = tf.numpy_function(lambda: self._steps, [], tf.int64)
        return tf.data.Dataset.from_tensor_slices(tf.ensure_shape(steps, [None]))

    @tf.autograph.experimental.do_not_convert
    def _batch(self, step: tf.Tensor) -> Batch:
        blanks = tf.nest.flatten(self._blank)
        arrays = tf.numpy_function(self._sample, [step], [blank.dtype for blank in blanks])
        shaped = [tf.ensure_shape(x, blank.shape) for x, blank in zip(arrays, blanks, strict=True)]
        return tf.nest.pack_sequence_as(self._blank, shaped)

    def _sample(self, step: np.ndarray) -> list[np.ndarray]:
        try:
            return tf.nest.flatten(self._sampler.batch(int(step), self._share))
        except Exception as error:
            self.error = error  # TensorFlow would pass it on only as the text of a traceback.
            raise


class StagedLoader:
    """For TPUs, whose hosts may have neither this process's Python nor its files.

    Before each call, every host is sent its replicas' part of that call's batches, as a dataset of
    plain tensors with static shapes. The next call's batches are drawn while it runs.
    """

    error = None  # The sampler's exceptions reach the caller as they are.

    def __init__(self, sampler: Sampler, strategy: tf.distribute.Strategy) -> None:
        self._sampler, self._strategy = sampler, strategy

    @contextlib.contextmanager
    def serving(self, steps: range) -> Iterator[Callable[[int], Any]]:
        """Yields a function that gives an iterator for the next so many of `steps`."""
        thread, left = ThreadPoolExecutor(1, "sampler"), iter(steps)
        drawn: collections.deque[Future[Batch]] = collections.deque()

        def take(count: int) -> Feed:
            ahead = itertools.islice(left, max(0, 2 * count - len(drawn)))
            drawn.extend(thread.submit(self._sampler.batch, step) for step in ahead)
            return self._send([drawn.popleft().result() for _ in range(count)])

        try:
            yield take
        finally:
            thread.shutdown(cancel_futures=True)

    def _send(self, batches: list[Batch]) -> Feed:
        size = self._sampler.size // self._strategy.num_replicas_in_sync
        iterators, first = [], 0
        for host, replicas in _hosts(self._strategy):
            share = _stacked(batches, slice(first, first + replicas * size))
            first += replicas * size
            with tf.device(host):
                dataset = tf.data.Dataset.from_tensor_slices(share)
                iterators.append(iter(dataset))
                # A remote host starts its iterator in its own time, and an update could overtake
                # that. Its operations run in order, so waiting for a later one is enough.
                dataset.cardinality().numpy()
        return Feed(self._strategy, iterators)


def _stacked(batches: list[Batch], windows: slice) -> Batch:
    """From `[B, ...]` for each update to `[updates, windows, ...]`."""
    return tf.nest.map_structure(lambda *x: np.stack([each[windows] for each in x]), *batches)
