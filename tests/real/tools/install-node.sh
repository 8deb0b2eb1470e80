#!/usr/bin/env bash
# Puts a current Node in the current folder as node-current, for the OTel SDK 3. install.sh runs it in the tools cache.
set -euo pipefail
version=26.10.0
prefix=$PWD/conda/nodejs-$version
if [[ ! -x $prefix/bin/node ]]; then
  command -v micromamba >/dev/null || { echo "micromamba is not on PATH. It installs Node $version." >&2 && exit 1; }
  micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "nodejs=$version"
fi
ln -sf "$prefix/bin/node" node-current
./node-current --version >/dev/null
