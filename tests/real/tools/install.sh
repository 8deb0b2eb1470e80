#!/usr/bin/env bash
# Builds Jaeger and a Collector from their Go modules into a cache folder, once. Needs Go 1.26.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
tools=${TOKENWAIT_TEST_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/tokenwait-tools}
export CGO_ENABLED=0
mkdir -p "$tools"
cd "$tools"

# Each program gets a module of its own, because they need different releases of the Collector's libraries.
build() {
  local name=$1 package=$2 version=$3
  rm -rf "$name-src" && mkdir "$name-src"
  go -C "$name-src" mod init "example.com/tools/$name"
  go -C "$name-src" get -tool "$package@$version"
  go -C "$name-src" build -trimpath -ldflags='-s -w' -o "../$name" "$package"
}

if [[ ! -x jaeger ]]; then
  echo "Building Jaeger in $tools (about 7 minutes)" >&2
  build jaeger github.com/jaegertracing/jaeger/cmd/jaeger v1.75.0
fi

if [[ ! -x otelcol ]] || ! cmp -s "$here/builder-config.yaml" builder-config.yaml; then
  echo "Building a Collector in $tools (about 4 minutes)" >&2
  [[ -x ocb ]] || build ocb go.opentelemetry.io/collector/cmd/builder v0.165.0
  ./ocb --config "$here/builder-config.yaml"
  cp _build/otelcol otelcol
  cp "$here/builder-config.yaml" builder-config.yaml
fi
