#!/usr/bin/env bash
# One night's run: validate, warm start, gate, publish. Copy it and set your own limits.
#
#   scripts/nightly.sh SOURCE MODEL PUBLISHED.parquet [options of train]
#
# A recommender needs --task recommend, here or in SOURCE. For other uses, --min-lift may need a lower limit.
# Input options belong in SOURCE, a config. MODEL and PUBLISHED are each replaced in one step, and only by a model that
# has passed the gate. After a failure, run the same command again.
set -euo pipefail
source=$1 model=$2 published=$3
shift 3

# Passes SIGTERM on, and waits while the command saves its checkpoint.
step() {
    "$@" &
    trap 'kill $!; wait $!; exit 143' TERM INT
    wait $!
}

step pglite validate "$source"

train=(pglite train "$source" -o "$model" --holdout 0.02 --min-lift 1.2)
if [[ -e $model/model ]]; then
    train+=(--warm-start "$model" --expire-after 30)
fi
step "${train[@]}" --resume --overwrite "$@"

step pglite export "$model" --format parquet -o "$published" --overwrite
