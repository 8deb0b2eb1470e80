#!/usr/bin/env bash
# Scores the built proxy on the rig, and keeps each run's spans (*.otlp) and the tracker's inputs (*.inputs) as well.
# Usage: score.sh FOLDER [arguments for `rig score`]
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
out=$(realpath -m "${1:?Name a folder for the results.}")
shift
rm -f "$out"/*.otlp # --record would append to those of an earlier run
exec "$root/rig/rig" score "$@" --out "$out" -- env "INPUTS_FILE=$out/{scenario}.inputs" \
  node --import "$root/tests/accuracy/record-inputs.mjs" "$root/dist/tokenwait.js" proxy --record "$out/{scenario}.otlp"
