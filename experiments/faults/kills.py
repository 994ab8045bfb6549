"""Kills commands at random moments, and checks that nothing is lost.

    python experiments/faults/kills.py OUT \\
        collect=90 import=90 train=50 export=25 sweep=25 remote=20

A quarter of the kills may fall in the start-up. The rest wait for the command's first new file, so
that they land among writes. `remote` trains into a bucket on a local S3 server, each time from a
new machine's empty cache.
"""

import argparse
import logging
import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import tomli_w
from intact import check_logs, check_store, newest_checkpoint, require, unchanged

PLANETRUN = sys.executable, "-m", "planetrun"
ENV = "--env=CartPole-v1", "--obs=state", "--preset=debug"
BUSY = "log_every=2", "checkpoint_every=4", "summaries=loss", "eval_every=6", "sync_every=5"
TRAIN = "train", *ENV, *(f"--set=train.{setting}" for setting in BUSY)


def run(*arguments: object) -> None:
    ended = subprocess.run([*PLANETRUN, *map(str, arguments)], capture_output=True, text=True)
    require(ended.returncode == 0, ended.stderr)


class Collect:
    start_up, writing = 1.0, 1.0

    def __init__(self, out: Path) -> None:
        self._store, self._known = out / "store", {}
        self.arguments = "collect", *ENV, f"--out={self._store}", "--episodes=1000000"

    def progress(self) -> object:
        return len(list(self._store.glob("*.npz")))

    def check(self) -> None:
        check_store(self._store, self._known)

    def finish(self) -> str:
        return f"{len(self._known)} episodes whole"


class Import:
    """Every tenth kill, it is left to finish, and must equal an import that was never killed."""

    _EPISODES, _ROWS = 2000, 10
    writing = 0.01

    def __init__(self, out: Path) -> None:
        self._store, self._known, self._kills, self._midway = out / "store", {}, 0, 0
        action = np.random.default_rng(0).uniform(-1, 1, (self._EPISODES * self._ROWS, 3))
        state = action.cumsum(0)
        ends = np.arange(1, len(state) + 1) % self._ROWS == 0
        np.savez(out / "log", observations=state, actions=action, timeouts=ends)
        command = "import", str(out / "log.npz"), "--alignment=before"
        began = time.monotonic()
        run(*command, "--out", out / "whole")
        # Episodes are written out of sight for most of that time, and then moved in very quickly.
        self.start_up = time.monotonic() - began
        self.arguments, self._whole = (*command, f"--out={self._store}"), self._read(out / "whole")

    @staticmethod
    def _read(store: Path) -> list[tuple[str, list[bytes]]]:
        """Digests and contents, in order. A killed writer may leave a gap in the numbers."""
        return [
            (path.name.split("-")[2], [x.tobytes() for x in np.load(path).values()])
            for path in sorted(store.glob("*.npz"))
        ]

    def progress(self) -> object:
        return len(list(self._store.glob("*.npz")))

    def check(self) -> None:
        before = len(self._known)
        unchanged(self._store, "*.npz", self._known)
        self._kills += 1
        self._midway += before < len(self._known) < self._EPISODES
        if self._kills % 10 == 0 or len(self._known) == self._EPISODES:
            self.finish()

    def finish(self) -> str:
        run(*self.arguments)
        unchanged(self._store, "*.npz", self._known)
        require(self._read(self._store) == self._whole, "the import differs from an unkilled one")
        shutil.rmtree(self._store)
        self._known.clear()
        return (
            f"{len(self._whole)} episodes as in an unkilled import, "
            f"with {self._midway} kills while they were moved into the store"
        )


class Train:
    start_up, writing = 6.0, 1.0

    def __init__(self, out: Path, logdir: str | None = None) -> None:
        self._run, self._known, self._saved = out / "run", {}, -1
        self._command = *TRAIN, f"--logdir={logdir or self._run}"
        self.arguments = *self._command, "--steps=1000000"

    def progress(self) -> object:
        return newest_checkpoint(self._run)

    def check(self) -> int:
        require(newest_checkpoint(self._run) >= self._saved, "the run went back")
        self._saved = newest_checkpoint(self._run)
        return check_store(self._run / "episodes", self._known)

    def finish(self) -> str:
        run(*self._command, "--steps", self._saved + 20)
        steps = self.check()
        return (
            f"{len(self._known)} episodes whole, {check_logs(self._run, steps)} updates logged once"
        )


class Remote(Train):
    def __init__(self, out: Path) -> None:
        import s3fs
        from moto.server import ThreadedMotoServer

        super().__init__(out, "s3://faults/run")
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        server, self._cache = ThreadedMotoServer("127.0.0.1", 0, verbose=False), out / "cache"
        server.start()
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            del os.environ[name]
        os.environ.update(
            AWS_ENDPOINT_URL="http://{}:{}".format(*server.get_host_and_port()),
            AWS_ACCESS_KEY_ID="test",
            AWS_SECRET_ACCESS_KEY="test",
            AWS_CONFIG_FILE=os.devnull,
            AWS_EC2_METADATA_DISABLED="true",
            no_proxy="127.0.0.1",
            XDG_CACHE_HOME=str(self._cache.resolve()),
        )
        self._bucket = s3fs.S3FileSystem(use_listings_cache=False)
        self._bucket.mkdir("faults")

    def progress(self) -> object:
        time.sleep(0.2)
        return self._bucket.glob("faults/run/checkpoints/*.index")

    def check(self) -> int:
        for folder in self._cache, self._run:
            shutil.rmtree(folder, ignore_errors=True)
        if self._bucket.exists("faults/run"):
            self._bucket.get("faults/run", str(self._run), recursive=True)
        return super().check()


class Export:
    """The earlier export must go on acting while another is being written over it."""

    start_up, writing = 6.0, 1.0

    def __init__(self, out: Path) -> None:
        self._out = out / "export"
        run(*TRAIN, "--logdir", out / "run", "--steps=4")
        self.arguments = "export", str(out / "run"), f"--out={self._out}"
        run(*self.arguments)
        self._action = self._act()

    def _act(self) -> list[bytes]:
        import tensorflow as tf

        model = tf.saved_model.load(self._out)
        memory = model.signatures["initial_state"]()
        answer = model.signatures["act"](state=tf.ones(4), **memory)
        return [answer[name].numpy().tobytes() for name in sorted(answer)]

    def progress(self) -> object:
        return list(self._out.glob(".planetrun-scratch-*/*"))

    def check(self) -> None:
        require(self._act() == self._action, "the export acts differently")

    def finish(self) -> str:
        run(*self.arguments)
        self.check()
        require(not self.progress(), "an unfinished export was left behind")
        return "the export acted the same throughout"


class Sweep:
    start_up, writing = 25.0, 1.0  # A whole run, so that kills also fall in its scoring.

    def __init__(self, out: Path) -> None:
        self._file, self._out = out / "sweep.toml", out / "sweep"
        self._results, self._known = {}, {}
        self.arguments = "sweep", str(self._file), f"--out={self._out}"
        self._plan(200)

    def _plan(self, seeds: int) -> None:
        train = {"steps": 40, "log_every": 2, "checkpoint_every": 4, "summaries": "loss"}
        settings = {"preset": "debug", "env": {"obs": "state"}, "train": train}
        plan = {"envs": ["CartPole-v1"], "seeds": list(range(seeds)), "settings": settings}
        self._file.write_text(tomli_w.dumps(plan | {"episodes": 1}))

    def progress(self) -> object:
        return sorted([*self._out.glob("*/checkpoints/*.index"), *self._out.glob("results/*.json")])

    def check(self) -> dict[Path, int]:
        unchanged(self._out / "results", "*.json", self._results)
        return {
            store.parent: check_store(store, self._known.setdefault(store, {}))
            for store in self._out.glob("*/episodes")
        }

    def finish(self) -> str:
        seeds = len(self._results) + 1
        self._plan(seeds)
        run(*self.arguments)
        for path, env_steps in self.check().items():
            require(check_logs(path, env_steps) == 40, f"{path} is unfinished")
        require(len(self._results) == seeds, "a run has no result")
        return f"{seeds} runs whole, each with its result"


Victim = Collect | Import | Train | Export | Sweep
VICTIMS = {kind.__name__.lower(): kind for kind in (*Victim.__args__, Remote)}


def kill(victim: Victim, log: Path, rng: random.Random) -> bool:
    """Kills within `start_up` seconds of the start, or within `writing` seconds of some progress.

    False if the command finished first.
    """
    with log.open("w") as output:
        process = subprocess.Popen([*PLANETRUN, *victim.arguments], stdout=output, stderr=output)
    try:
        before, deadline = victim.progress(), time.monotonic() + 300
        early, writing = rng.random() < 0.25, victim.writing
        while not early and victim.progress() == before and process.poll() is None:
            require(time.monotonic() < deadline, f"{victim.arguments[0]} made no progress")
            time.sleep(min(writing / 4, 0.02))
        time.sleep(rng.uniform(0, victim.start_up) if early else writing * rng.random() ** 2)
        ended = process.poll()
    finally:
        process.kill()
        process.wait()
    require(not ended and "Warning" not in log.read_text(), log.read_text())
    return ended is None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("kills", nargs="+", metavar="COMMAND=COUNT")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rng = random.Random(args.seed)
    for name, count in (text.split("=") for text in args.kills):
        (out := args.out / name).mkdir(parents=True)
        victim, kills = VICTIMS[name](out), 0
        while kills < int(count):
            kills += kill(victim, out / "log", rng)
            victim.check()
        print(f"{kills} kills of {name}: {victim.finish()}.", flush=True)


if __name__ == "__main__":
    main()
