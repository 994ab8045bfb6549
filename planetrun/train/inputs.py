"""Works out what a run trains on, and refuses a mismatch before anything is written."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from absl import logging

from planetrun import checkpoint_files, remote
from planetrun.actions import ActionSpec
from planetrun.config import presets, resolve
from planetrun.config.resolve import Overrides
from planetrun.config.settings import EnvSettings, Settings
from planetrun.data import agreement, bounds, copying
from planetrun.data import episode as episode_file
from planetrun.data.catalog import Catalog
from planetrun.data.findings import judge
from planetrun.data.store import Store
from planetrun.envs import make
from planetrun.envs.simulator import Description
from planetrun.errors import PlanetrunError
from planetrun.rundir import RunDir
from planetrun.specs import NO_REWARDS, Spec
from planetrun.train import succession

ADVICE = "Use another --logdir."
# Of each store, no more is judged before training than these episodes, or about these rows.
_JUDGED_EPISODES, _JUDGED_ROWS = 32, 2000
# What large frames are shrunk to. A policy must find objects that are a few pixels wide.
_MODELLED_SIDE, _IMITATED_SIDE = 64, 96


class Inputs(NamedTuple):
    settings: Settings
    spec: Spec
    catalog: Catalog  # Its first store is the run's own.


def requested_settings(run: RunDir, given: Overrides) -> tuple[Settings, Spec | None]:
    """The settings that a command asks for, and the run's spec if it is being resumed."""
    replaced = succession.is_due(run)
    saved, spec = run.read_config() if run.has_config() and not replaced else (None, None)
    given = succession.continued(run, given) if replaced else given
    train = given.get("train", {})
    if saved and isinstance(train, dict) and {"steps", "env_steps"} & train.keys():
        # A new total replaces both old ones, or the other would go on holding the run back.
        cleared = saved.train.model_copy(update={"steps": None, "env_steps": None})
        saved = saved.model_copy(update={"train": cleared})
    if not (saved or replaced):
        run.require_unused()
    settings = _layered(saved, _with_init(given))
    changes: Overrides = {"train": {}}
    if "name" in given.get("env", {}) and "online" not in train:
        changes["train"]["online"] = True
    online = changes["train"].get("online", settings.train.online)
    if settings.train.steps is None and settings.train.env_steps is None:
        if online:
            changes["train"]["env_steps"] = presets.DEFAULT_ENV_STEPS[settings.preset]
        elif settings.train.wait_for_data:
            changes["train"]["steps"] = presets.DEFAULT_STEPS[settings.preset]
    changes["data"] = {
        name: _places(getattr(settings.data, name), getattr(saved.data, name) if saved else ())
        for name in ("directories", "demos")
    }
    if settings.model.imitation is None:
        logged = not (online or settings.train.wait_for_data)
        changes["model"] = {"imitation": logged or bool(settings.data.demos)}
    settings = resolve.revise(settings, changes)
    if settings.data.demos and not settings.model.imitation:
        raise PlanetrunError(
            "--demos needs a run with model.imitation=true, which is fixed when it starts. Start "
            "one in another --logdir, with --init to keep these weights, or pass them as --data."
        )
    if not (settings.env.name if online else settings.data.places or Store(run.episodes).names()):
        raise PlanetrunError("There is nothing to train on. Pass --env ENV, --data DIR or both.")
    train = settings.train
    if not (online or train.wait_for_data) and train.steps is None and train.env_steps is not None:
        raise PlanetrunError("--env-steps needs --env. Offline, give the total as --steps.")
    if spec:
        # An env applies the setting itself.
        told = "action_bounds" in given.get("env", {}) and not online
        action = bounds.of_trained(spec.action, settings.env, told)
        return settings, spec.model_copy(update={"action": action})
    settings = _with_recorded_env(settings, given)
    env = Store(run.episodes).record().continued(settings.env, given.get("env", {}))
    return settings.model_copy(update={"env": env}), None


def _layered(saved: Settings | None, given: Overrides) -> Settings:
    """A new run with `train.init` takes that run's model, wherever it was not given another."""
    if saved:
        return resolve.resume(saved, given)
    settings = resolve.resolve(given)
    if not settings.train.init:
        return settings
    source = RunDir(settings.train.init)
    theirs, _ = source.read_config()
    if not checkpoint_files.steps(source.checkpoints):
        raise PlanetrunError(f"{source.path} holds no checkpoint for --init to start from.")
    if succession.is_due(source):
        kept = theirs.model_dump(include={"preset": True, "env": {"obs"}})
        return resolve.resolve(kept, succession.with_episodes_of(source, given))
    inherited = {
        "preset": theirs.preset,
        "model": theirs.model.model_dump(exclude={"imitation"}),
        "imitation": theirs.imitation.model_dump(include={"hidden_size"}),
        "critic": theirs.critic.model_dump(include={"enabled", "hidden_size"}),
        "env": theirs.env.model_dump(include={"obs"}),
    }
    return resolve.resolve(inherited, given)


def _with_init(given: Overrides) -> Overrides:
    """Makes its path absolute, so that the same command from elsewhere names the same run."""
    train = given.get("train")
    init = train.get("init") if isinstance(train, dict) else None
    if not isinstance(init, str):
        return given
    return resolve.merge(given, {"train": {"init": _places([init], ())[0]}})


def _places(given: Sequence[str], saved: Sequence[str]) -> list[str]:
    places = [remote.shown(remote.local(path).resolve()) for path in given]
    if set(saved) <= set(places):
        places = [*saved, *places]  # Their order decides the batches.
    return list(dict.fromkeys(places))


def _with_recorded_env(settings: Settings, given: Overrides) -> Settings:
    """Takes env settings that a new run was not given from the records of its data."""
    records = [Store(path).record() for path in settings.data.places]
    repeat = next(filter(None, (record.action_repeat for record in records)), None)
    ours: Overrides = {"action_repeat": repeat}
    recorded = next(filter(None, (record.env for record in records)), None)
    if recorded and settings.env.name in (None, recorded.name):
        ours = recorded.model_dump(exclude={"workers", "timeout", "max_decisions"})
    return resolve.revise(settings, {"env": resolve.merge(ours, given.get("env", {}))})


def open_catalog(run: RunDir, settings: Settings) -> Catalog:
    data = [Store(path) for path in settings.data.places]
    stores = [Store(run.episodes), *(s for s in data if s.path != run.episodes.resolve())]
    # Without an env, there are no other units to tell the logs' own from.
    units = settings.data.action_units or (None if settings.env.name else "env")
    catalog = Catalog(stores, settings.data.max_episode_mb, units)
    catalog.refresh()
    return catalog


def check(run: RunDir, settings: Settings, saved: Spec | None, env: Description | None) -> Inputs:
    """Checks that the env, the data and the run agree. `env` is given for an online run."""
    for store in map(Store, settings.data.places):
        if not (env and store.path == run.episodes.resolve()):
            store.require_episodes()
    catalog = open_catalog(run, settings)
    if env:
        if not all(x.env or x.action_repeat for x in map(Store.record, catalog.stores[1:])):
            make.warn_of_assumed_repeat(settings.env, env.settings)
        settings = settings.model_copy(update={"env": env.settings})
        catalog.stores[0].check_accepts(env.settings, env.spec, ADVICE)
        source = str(env.settings.name)
        if saved and not saved.reward:
            raise PlanetrunError(NO_REWARDS)
        units = settings.data.action_units
        spec = saved.in_env(env.spec, source, ADVICE, units) if saved else env.spec
        action = spec.action
        if action.source != "declared":
            action = action.bounded(env.spec.action.bounds, "declared")
        for note in env.notes:
            logging.warning("%s", note)
    else:
        found_spec = catalog.infer_spec()
        side = _IMITATED_SIDE if settings.model.imitation else _MODELLED_SIDE
        spec = saved or found_spec.select(settings.env.obs).shrunk(settings.env.image_size, side)
        source = "the run" if saved else next(iter(catalog.episodes.values())).path.name
        action = spec.action if saved else _first_bounds(spec.action, settings, catalog)
        described = settings.env.model_copy(update={"obs": spec.obs})
        settings = settings.model_copy(update={"env": described})
    for store in catalog.stores[1:]:
        _check_record(store, settings.env)
    spec = spec.model_copy(update={"action": action if saved else action.rescaled()})
    if settings.train.init and not saved:
        spec = spec.model_copy(update={"names": _inherited_names(settings.train.init, catalog)})
    spec = catalog.require(spec, source)
    if saved and action.source != "declared":
        spec = spec.model_copy(update={"action": bounds.as_logged(action, catalog)})
        catalog.require(spec, source)
    for store in catalog.stores[1:]:
        if not (infos := catalog.held_by(store).values()):
            raise PlanetrunError(f"No usable episode in {store.path}. planetrun inspect says why.")
        rounded = episode_file.mostly_rounded(infos)
        if rounded and not saved and rounded.key in {"action", *spec.observations}:
            raise PlanetrunError(f"{store.path}: {rounded.describe()}")
    _note_resizing(catalog, spec)
    _judge_data(catalog, spec, bounded=spec.action.source == "declared")
    if settings.model.imitation:
        tasks = copying.check(catalog, settings, spec, resumed=bool(saved))
        spec = spec.model_copy(update={"tasks": tasks})
    if settings.train.steps is None and settings.train.env_steps is None:
        rows = sum(info.rows for info in catalog.episodes.values())
        total = presets.offline_steps(settings.preset, rows)
        settings = resolve.revise(settings, {"train": {"steps": total}})
    critic = settings.critic.model_copy(update={"discount": settings.discount})
    return Inputs(settings.model_copy(update={"critic": critic}), spec, catalog)


def _first_bounds(action: ActionSpec, settings: Settings, catalog: Catalog) -> ActionSpec:
    """Those of a new run on logs. An env that collected them has applied the setting already."""
    envs = (store.record().env for store in catalog.stores)
    applied = any(env and env.action_bounds == settings.env.action_bounds for env in envs)
    return action if applied else bounds.as_set(action, settings.env)


def _inherited_names(init: str, catalog: Catalog) -> dict[str, tuple[str, ...]]:
    """Named columns are read in the order that the inherited weights know them in."""
    theirs = RunDir(init).read_config()[1].names
    ours = (pair for store in catalog.stores for pair in store.record().names.items())
    return {key: theirs[key] for key, names in ours if sorted(names) == sorted(theirs.get(key, ()))}


def _check_record(store: Store, env: EnvSettings) -> None:
    record, advice = store.record(), "Use other --data, or match it."
    if env.name:
        record.check_env(store.path, env, advice)
    if record.action_repeat and env.action_repeat not in (None, record.action_repeat):
        raise PlanetrunError(
            f"{store.path} was recorded with env.action_repeat = {record.action_repeat}, but this "
            f"run has {env.action_repeat}. {advice}"
        )


def _note_resizing(catalog: Catalog, spec: Spec) -> None:
    for key in spec.keys("image"):
        wanted = spec.observations[key].shape[:2]
        for size in {info.columns[key].shape[:2] for info in catalog.episodes.values()} - {wanted}:
            logging.info(
                "Shrinking '%s' from %dx%d to %dx%d on loading. env.image_size sets the size.",
                key,
                *size,
                *wanted,
            )


def _judge_data(catalog: Catalog, spec: Spec, bounded: bool) -> None:
    """Warns of faults in a sample of each store, and refuses stores that are in different units."""
    spreads, collected = {}, True
    for store in catalog.stores[1:]:
        record, held = store.record(), catalog.held_by(store)
        checks, measured = judge.Judge(spec, bounded, record.env is not None), []
        share = _JUDGED_ROWS / sum(info.rows for info in held.values())
        count = min(math.ceil(share * len(held)), _JUDGED_EPISODES)
        for name in list(held)[:: math.ceil(len(held) / count)]:
            if episode := catalog.load(name):
                checks.add(held[name].path.name, episode)
                measured.append(agreement.spreads(episode))
        judge.warn(f"In a sample of {store.path}", checks.findings())
        spreads[str(store.path)] = agreement.pooled(measured)
        collected &= record.env is not None
    if not collected and (mismatch := agreement.unit_mismatch(spreads)):
        raise PlanetrunError(
            f"{mismatch.describe()} Import both into one store, where import says how to convert."
        )
