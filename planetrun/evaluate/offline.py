"""Scores an offline run for `compare`, since it logged no episodes of its own."""

from pathlib import Path

from planetrun.agent.runner import Runner
from planetrun.data import episode as episode_file
from planetrun.errors import PlanetrunError
from planetrun.evaluate import judge, sources, stored
from planetrun.evaluate.results import Result
from planetrun.loading import load_trained
from planetrun.rundir import RunDir

_EPISODES = 10


def result(run: RunDir, unscored: Result) -> Result:
    """Plays the run in its env. If it knows none, its own model predicts the return."""
    trained = load_trained(run.path)
    settings, spec = trained.settings, trained.spec
    if settings.env.name:
        with sources.open_source(trained, None, _EPISODES, 0, None, None) as source:
            returns = [episode_file.score(episode) for _, episode in source.episodes]
        changes = {"returns": returns}
        return unscored.scored(sum(returns) / len(returns), len(returns)).model_copy(update=changes)
    if not spec.reward:
        raise PlanetrunError(
            f"{run.path} has neither rewards nor an env, so it has no score to compare. Play it "
            "with visualize --env."
        )
    policy = Runner(trained.agent.policy(), spec)
    found = judge.Judge(trained, stored.catalog(trained, None)).verdict(policy, _EPISODES).figures
    data = ", ".join(Path(place).name for place in settings.data.places) or unscored.name
    return unscored.scored(found["predicted_return"], found["episodes"]).model_copy(
        update={
            "settings": unscored.settings | {"env.name": f"predicted from {data}"},
            "trusted": found["trusted"],
        }
    )
