#!/usr/bin/env bash
# Installs each extra alone, at the newest versions as a user would get them, and uses it.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

collect() { planetrun collect --env "$1" --obs "$2" --episodes 1 --set env.max_decisions=5 --out "$3"; }
use_dmc() { collect dm_control/cartpole-swingup-v0 both episodes; }
use_atari() { collect ALE/Pong-v5 pixels episodes; }
use_robotics() { collect FetchReach-v4 both episodes; collect PointMaze_UMaze-v3 state maze; }
use_video() { collect Pendulum-v1 pixels episodes; planetrun inspect episodes --gif a.mp4; }
use_import() {
  python -c 'import h5py, numpy as np
with h5py.File("log.hdf5", "w") as file:
    file["observations"], file["actions"] = np.linspace(0, 1, 40).reshape(2, 10, 2)
    file["terminals"] = np.arange(10) == 9'
  planetrun import log.hdf5 --done-means terminal --out episodes
  python -c 'import av, google_crc32c, minari, pyarrow.csv, pyarrow.parquet, rosbags, zarr'
}
use_cloud() { python -c 'import gcsfs.core, s3fs, planetrun.remote'; }
use_tpu() { python -c 'import googleapiclient.discovery, oauth2client.client'; }

for name in ${EXTRAS:-dmc atari robotics video import cloud tpu}; do
  "${PYTHON:-python3}" -m venv "$work/$name"
  "$work/$name/bin/pip" install --quiet --no-compile "${root}[$name]"
  (cd "$work/$name" && PATH=$work/$name/bin:$PATH && unset PYTHONPATH && "use_$name")
  rm -rf "${work:?}/$name"
  echo "The extra $name works alone."
done
