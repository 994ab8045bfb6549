"""Brings stores that are used together to one rate and one order of columns."""

from collections.abc import Mapping, Sequence

import numpy as np

from planetrun.data import agreement
from planetrun.data.store import Store
from planetrun.specs import Episode, Spec

_RUN = "the run"
_RESAMPLE = "Bring them to one rate with planetrun import --fps N."
_RENAME = "Use other --data, or import these with the same columns."


class Matching:
    """What the records of some stores say, with a spec's word first.

    Attributes:
        fps: Their rate, if any states one.
        names: Those of the columns, by key, in the order that all are read in.
    """

    def __init__(self, stores: Sequence[Store], spec: Spec | None = None) -> None:
        self.fps, self.names = (spec.fps, dict(spec.names)) if spec else (None, {})
        self._orders: dict[Store, dict[str, list[int]]] = {store: {} for store in stores}
        timed, named = _RUN, dict.fromkeys(self.names, _RUN)
        records = {store: store.record() for store in stores}
        # Recorded bounds are in the order of their own store's columns.
        for store in sorted(stores, key=lambda store: records[store].spec is None):
            record, where = records[store], str(store.path)
            agreement.require_rate(record.fps, self.fps, where, timed, _RESAMPLE)
            if record.fps and not self.fps:
                self.fps, timed = record.fps, where
            for key, names in record.names.items():
                if spec and key != "action" and key not in spec.observations:
                    continue
                wanted, other = self.names.setdefault(key, names), named.setdefault(key, where)
                if names != wanted:
                    order = agreement.column_order(key, names, wanted, where, other, _RENAME)
                    self._orders[store][key] = order

    def arranged(self, store: Store, arrays: Mapping[str, np.ndarray]) -> Episode:
        """Arrays from one of the stores, by key, with the columns on their last axis in order."""
        orders = self._orders[store]
        return {key: x[..., orders[key]] if key in orders else x for key, x in arrays.items()}
