#!/usr/bin/env bash
# Scores a LiteRT export of the bench's pusht-pixels run with LeRobot's own command, from the bench's starts.
#
#     experiments/learning/lerobot_eval.sh RUN [VENV]
#
# It makes VENV with Python 3.12 unless that exists, which downloads several GB for PyTorch.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
run=$1 venv=${2:-$root/runs/lerobot-venv}
[ -d "$venv" ] || python3.12 -m venv "$venv"
"$venv/bin/pip" install --quiet 'lerobot[pusht,evaluation]==0.7.1' "$root/integrations/lerobot_policy_planetrun"
python -m planetrun export "$run" --out "$run/litert" --format litert
HF_HUB_OFFLINE=1 "$venv/bin/lerobot-eval" --policy.path="$run/litert" --env.type=pusht --seed=100000 \
  --eval.n_episodes=100 --eval.batch_size=10 --eval.use_async_envs=false --output_dir="$run/lerobot-eval"
