#!/usr/bin/env bash
# One night's run: validate, warm start, gate, publish. Copy it and set your own limits.
#
#   scripts/nightly.sh SOURCE MODEL PUBLISHED.parquet [options of train]
#
# Input options belong in SOURCE, a config. After any failure MODEL and PUBLISHED are as they were, and the same
# command may be run again.
set -euo pipefail
source=$1 model=$2 published=$3
shift 3

pglite validate "$source"

train=(pglite train "$source" -o "$model" --holdout 0.02 --min-auc 0.7)
if [[ -e $model/model ]]; then
    train+=(--warm-start "$model" --expire-after 30 --max-drift 0.3 --max-shrink 0.2)
fi
status=0
"${train[@]}" --resume "$@" || status=$?
if [[ $status == 2 && -e $model/checkpoint ]]; then # left by an earlier night, whose input has gone
    "${train[@]}" "$@"
elif [[ $status != 0 ]]; then
    exit "$status"
fi

pglite export "$model" --format parquet -o "$published" --overwrite
