"""Runs in buckets, on machines that vanish with their disks."""

import pytest
from support import (
    BARE,
    DOT,
    assert_same_tensors,
    cli,
    finish,
    json_of,
    metrics,
    saved_tensors,
    start,
    train,
    wait_until,
)

import planetrun
from planetrun import remote
from planetrun.remote import turns

OFTEN = [*BARE, "train.checkpoint_every=10", "train.log_every=10", "env.obs=state"]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory, store):
    path = tmp_path_factory.mktemp("undisturbed")
    train(path, "--data", store, "--steps", 40, set=OFTEN)
    return path


# On S3 it dies between a checkpoint's two files, and on Google's as it sends the first.
@pytest.mark.parametrize(
    ("cloud", "fatal"), [("s3", "ckpt-20.index"), ("gs", "ckpt-20.data")], indirect=["cloud"]
)
def test_a_run_killed_during_an_upload_finishes_elsewhere_with_the_same_weights(
    cloud, fatal, new_machine, store, undisturbed, monkeypatch
):
    for path in store.glob("[!.]*"):
        cloud.put(f"store/{path.name}", path.read_bytes())
    url, flags = f"{cloud.url}/run", ("--data", f"{cloud.url}/store", "--steps", 40)

    def before(verb, name):
        if verb == "write" and fatal in name:
            trainer.kill()
            return 503

    cloud.before = before
    trainer = start("train", "--logdir", url, "--preset", "debug", *flags, set=OFTEN)
    finish(trainer, -9)
    cloud.before = lambda verb, name: None
    new_machine()
    monkeypatch.setattr(turns, "_SECONDS_TO_EXPIRE", 0.3)
    assert f"Resuming {url} from update 10." in train(url, *flags, set=OFTEN).stderr

    new_machine()
    run = remote.fetched(url)
    assert_same_tensors(saved_tensors(run), saved_tensors(undisturbed))
    losses = [[row["loss/total"] for row in metrics(path)] for path in (run, undisturbed)]
    assert losses[0] == losses[1] and len(losses[0]) == 4


@pytest.mark.parametrize("cloud", ["s3"], indirect=True)
def test_a_collector_feeds_a_trainer_and_every_output_reaches_the_bucket(cloud, new_machine):
    run, store = f"{cloud.url}/run", f"{cloud.url}/store"
    cli("collect", *DOT, "--episodes", 2, "--out", store)
    flags = "--logdir", run, "--data", store, "--preset", "debug", "--env-steps", 80
    paced = [*BARE, "train.wait_for_data=true", "train.update_ratio=0.25"]
    new_machine()
    trainer = start("train", *flags, set=paced)
    wait_until(lambda: "run/checkpoints/ckpt-0.index" in cloud.files(), trainer)
    new_machine()
    cli("collect", "--policy", run, "--follow", "--episodes", 2, "--out", store)
    assert f"{run} is at 20 updates and 80 env steps." in finish(trainer)

    new_machine()
    assert json_of("visualize", run, "--episodes", 1)["out"] == f"{run}/eval"
    cli("export", run, "--out", f"{cloud.url}/export")
    assert {"run/eval/report.html", "export/saved_model.pb"} <= cloud.files().keys()
    new_machine()
    assert planetrun.load(run).action_repeat == 1
