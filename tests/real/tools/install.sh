#!/usr/bin/env bash
# Installs programs into a cache folder, once. REAL_TEST_TOOLS moves the folder.
#   install.sh           Jaeger, a Collector, nginx and vLLM. Needs Go 1.26, Python 3.11, and nginx or apt-get.
#   install.sh linters   ruff and mypy, for rig/. Prints the folder that holds them.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
tools=${REAL_TEST_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/tokenwait-tools}
export CGO_ENABLED=0
mkdir -p "$tools"
cd "$tools"

need() {
  command -v "$1" >/dev/null || { echo "$1 is not on PATH. $2" >&2 && exit 1; }
}

# Each program gets a module of its own, because they need different releases of the Collector's libraries.
build() {
  local name=$1 package=$2 version=$3
  need go "Install Go 1.26 to build $name."
  rm -rf "$name-src" && mkdir "$name-src"
  go -C "$name-src" mod init "example.com/tools/$name"
  go -C "$name-src" get -tool "$package@$version"
  go -C "$name-src" build -trimpath -ldflags='-s -w' -o "../$name" "$package"
}

install_jaeger() {
  [[ -x jaeger ]] && return
  echo "Building Jaeger in $tools (about 7 minutes)" >&2
  build jaeger github.com/jaegertracing/jaeger/cmd/jaeger v1.75.0
}

install_collector() {
  [[ -x otelcol ]] && cmp -s "$here/builder-config.yaml" builder-config.yaml && return
  echo "Building a Collector in $tools (about 4 minutes)" >&2
  [[ -x ocb ]] || build ocb go.opentelemetry.io/collector/cmd/builder v0.165.0
  ./ocb --config "$here/builder-config.yaml"
  cp _build/otelcol otelcol
  cp "$here/builder-config.yaml" builder-config.yaml
}

install_nginx() {
  [[ -x nginx ]] && return
  if command -v nginx >/dev/null; then
    ln -sf "$(command -v nginx)" nginx
    return
  fi
  need apt-get "Install nginx, and put it on PATH."
  echo "Unpacking nginx in $tools" >&2
  rm -rf nginx-deb && mkdir -p nginx-deb/lists/partial
  (
    cd nginx-deb
    # Package lists of our own need no root, and the system's may be stale or missing.
    apt=(apt-get -qq -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD")
    "${apt[@]}" update
    "${apt[@]}" download nginx
    dpkg -x nginx_*.deb .
    usr/sbin/nginx -v
  )
  mv nginx-deb/usr/sbin/nginx nginx
  rm -rf nginx-deb
}

install_linters() {
  local pins=(ruff==0.17.8 mypy==2.5.0)
  [[ $(cat linters/.installed 2>/dev/null) == "${pins[*]}" ]] && return
  need python3 "Install Python 3.11."
  python3 -m venv --clear linters
  linters/bin/pip install --quiet --disable-pip-version-check "${pins[@]}"
  echo "${pins[*]}" >linters/.installed
}

case ${1:-servers} in
  servers)
    install_nginx
    install_jaeger
    install_collector
    for script in "$here"/install-*.sh; do [[ ! -e $script ]] || bash "$script"; done # each runs in $tools
    "$here/../../../rig/rig" --help >/dev/null # installs vLLM on first use
    ;;
  linters)
    install_linters >&2
    echo "$PWD/linters/bin"
    ;;
  *)
    echo "Usage: install.sh [servers|linters]" >&2
    exit 2
    ;;
esac
