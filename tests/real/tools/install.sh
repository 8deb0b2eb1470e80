#!/usr/bin/env bash
# Installs programs into a cache folder, once. REAL_TEST_TOOLS moves the folder.
#   install.sh           What the real tests run. Needs Go 1.26, Python 3.11, nginx or apt-get, and micromamba, or docker-compose and Helm.
#   install.sh linters   ruff, mypy and golangci-lint. Prints the folder that holds them.
#   install.sh nginx     Only nginx. Prints the cache folder.
#   install.sh kubernetes  Only Helm and kubernetes-validate.
#   install.sh bench     nginx and vllm-router, which the benchmark compares with. Prints the cache folder.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
tools=${REAL_TEST_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/tokenwait-tools}
export CGO_ENABLED=0
mkdir -p "$tools"
cd "$tools"

need() {
  command -v "$1" >/dev/null || { echo "$1 is not on PATH. $2" >&2 && exit 1; }
}

# For a program that takes long to compile. Without micromamba, the one on PATH will do.
# A third argument names the package, where that differs from the program.
from_conda() {
  local name=$1 version=$2 package=${3:-$1}
  if [[ ! -x conda/$name-$version/bin/$name ]] && command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$PWD/conda/$name-$version" --channel conda-forge "$package=$version"
  fi
  if [[ -x conda/$name-$version/bin/$name ]]; then
    ln -sf "$PWD/conda/$name-$version/bin/$name" "$name"
  else
    need "$name" "Install it, or micromamba."
    ln -sf "$(command -v "$name")" "$name"
  fi
}

from_pypi() {
  local folder=$1
  shift
  [[ $(cat "$folder/.installed" 2>/dev/null) == "$*" ]] && return
  need python3 "Install Python 3.11."
  python3 -m venv --clear "$folder"
  "$folder/bin/pip" install --quiet --disable-pip-version-check "$@"
  echo "$*" >"$folder/.installed"
}

install_jaeger() {
  [[ -x jaeger ]] && return
  need go "Install Go 1.26 to build Jaeger."
  echo "Building Jaeger in $tools (about 7 minutes)" >&2
  local package=github.com/jaegertracing/jaeger/cmd/jaeger
  rm -rf jaeger-src && mkdir jaeger-src
  go -C jaeger-src mod init example.com/tools/jaeger
  go -C jaeger-src get -tool "$package@v1.75.0"
  go -C jaeger-src build -trimpath -ldflags='-s -w' -o ../jaeger "$package"
}

# From the plugin's own manifest, and again whenever its source changes.
install_collector() {
  local sources=() file stamp
  for file in "$here"/../../../packages/collector-plugin/{*.go,go.mod,go.sum,builder-config.yaml}; do
    [[ $file == *_test.go ]] || sources+=("$file")
  done
  stamp=$(cat "${sources[@]}" | sha256sum)
  [[ -x otelcol && $(cat otelcol.stamp 2>/dev/null) == "$stamp" ]] && return
  need go "Install Go 1.26 to build the Collector."
  echo "Building a Collector in $tools (about 4 minutes the first time)" >&2
  rm -rf otelcol-src && mkdir otelcol-src && cp "${sources[@]}" otelcol-src
  go -C otelcol-src run -trimpath go.opentelemetry.io/collector/cmd/builder@v0.165.0 --config builder-config.yaml
  mv otelcol-src/_build/otelcol-tokenwait otelcol
  echo "$stamp" >otelcol.stamp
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

install_kubernetes() {
  from_conda helm 4.2.0 kubernetes-helm
  from_pypi kubernetes kubernetes-validate==1.37.0
}

install_linters() {
  from_pypi linters ruff==0.17.8 mypy==2.5.0
  from_conda golangci-lint 2.12.2
  ln -sf "$PWD/golangci-lint" linters/bin/golangci-lint
}

case ${1:-servers} in
  servers)
    install_nginx
    install_jaeger
    install_collector
    from_conda docker-compose 5.5.1
    install_kubernetes
    for script in "$here"/install-*.sh; do [[ ! -e $script ]] || bash "$script"; done # each runs in $tools
    "$here/../../../rig/rig" --help >/dev/null # installs vLLM on first use
    ;;
  linters)
    install_linters >&2
    echo "$PWD/linters/bin"
    ;;
  nginx)
    install_nginx >&2
    echo "$PWD"
    ;;
  kubernetes)
    install_kubernetes
    ;;
  bench)
    install_nginx >&2
    from_pypi vllm-router vllm-router==0.1.17 >&2
    echo "$PWD"
    ;;
  *)
    echo "Usage: install.sh [servers|linters|nginx|kubernetes|bench]" >&2
    exit 2
    ;;
esac
