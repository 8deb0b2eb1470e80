#!/usr/bin/env bash
# Puts prometheus and promtool in the current folder. install.sh runs it in the tools cache.
set -euo pipefail
[[ -x prometheus && -x promtool ]] && exit
if command -v prometheus >/dev/null && command -v promtool >/dev/null; then
  ln -sf "$(command -v prometheus)" "$(command -v promtool)" .
  exit
fi
command -v apt-get >/dev/null || { echo "Install Prometheus, and put prometheus and promtool on PATH." >&2 && exit 1; }

echo "Unpacking Prometheus in $PWD" >&2
rm -rf prometheus-deb && mkdir -p prometheus-deb/lists/partial
(
  cd prometheus-deb
  # Package lists of our own need no root, and the system's may be stale or missing.
  apt=(apt-get -qq -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD")
  "${apt[@]}" update
  "${apt[@]}" download prometheus
  # Later Debian releases package promtool apart.
  if dpkg -f prometheus_*.deb Depends Recommends | grep -qw promtool; then "${apt[@]}" download promtool; fi
  for package in *.deb; do dpkg -x "$package" .; done
  usr/bin/prometheus --version
)
mv prometheus-deb/usr/bin/{prometheus,promtool} .
rm -rf prometheus-deb
