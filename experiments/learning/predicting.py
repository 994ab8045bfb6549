"""Scores a run's predicted frames on its own held-out episodes, as the bench's `footage` does.

python -m experiments.learning.predicting RUN
"""

import functools
import sys

import planetrun
from experiments.learning.tasks import footage
from planetrun.evaluate import stored
from planetrun.loading import load_trained


def main(run: str) -> None:
    trained = load_trained(run)
    catalog = stored.catalog(trained, None)
    episodes = list(stored.read(catalog, stored.held_out(trained, catalog), 20))
    model = functools.partial(footage.imagining, planetrun.load(run).model)
    right, wrong = (footage.errors(episodes, model, wrong_actions=x) for x in (False, True))
    ratios = right / footage.errors(episodes, footage.repeating)
    print(f"{len(episodes)} episodes. Over repeating, by horizon: {ratios.round(2).tolist()}")
    print(f"With wrong actions, the last error is {wrong[-1] / right[-1]:.1f} times as large.")


if __name__ == "__main__":
    main(sys.argv[1])
