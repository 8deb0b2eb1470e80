#!/usr/bin/env bash
# Makes sure that chromium is on PATH. It needs too many system libraries to be unpacked into the cache folder.
set -euo pipefail
command -v chromium >/dev/null && exit
as_root=()
[[ $EUID == 0 ]] || as_root=(sudo --non-interactive)
echo "Installing Debian's Chromium" >&2
"${as_root[@]}" apt-get -qq update &&
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends chromium fonts-liberation >/dev/null &&
  exit
echo "Install Chromium, and put it on PATH as chromium." >&2
exit 1
