#!/usr/bin/env bash
# Sends vLLM's own benchmark through the proxy to the rig, and holds `explain` to its P50 and P99 TTFT: within 2% or 5 ms.
#   tests/accuracy/bench-agreement.sh [REQUESTS]      Build first. 1,000 requests take about 7 minutes.
set -euo pipefail
cd "$(dirname "$0")/../.."
requests=${1:-1000}
work=$(mktemp -d)
started=()
finish() {
  local status=$?
  for pid in "${started[@]}"; do kill "$pid" 2>/dev/null || true; done
  wait
  if ((status == 0)); then rm -r "$work"; else echo "The logs are in $work" >&2; fi
}
trap finish EXIT

free_port() { node -e 'const s = net.createServer().listen(0, "127.0.0.1", () => { console.log(`${s.address().port}`); s.close(); })'; }
await_url() { # URL PID
  until curl --silent --fail --output /dev/null "$1"; do kill -0 "$2"; sleep 1; done
}
engine_port=$(free_port) gpu_port=$(free_port) port=$(free_port)

rig/rig serve --port "$engine_port" --gpu-port "$gpu_port" >"$work/rig.log" 2>&1 &
started+=($!)
await_url "http://127.0.0.1:$engine_port/health" $!
node dist/tokenwait.js proxy --upstream "127.0.0.1:$engine_port" --port "$port" --admin-port 0 \
  --record "$work/spans.otlp" >"$work/proxy.log" 2>&1 &
proxy=$!
started+=("$proxy")
await_url "http://127.0.0.1:$port/v1/models" "$proxy"

rig/rig bench -- --base-url "http://127.0.0.1:$port" --dataset-name random --num-prompts "$requests" --request-rate 3 \
  --percentile-metrics ttft --metric-percentiles 50,99 \
  --save-result --save-detailed --result-filename "$work/bench.json" >"$work/bench.log" 2>&1
kill "$proxy"
wait "$proxy"
node dist/tokenwait.js explain "$work/spans.otlp" --json >"$work/explain.json"

node - "$work" <<'JS'
const [bench, ours] = ['bench', 'explain'].map((name) => require(`${process.argv[2]}/${name}.json`));
const sorted = bench.ttfts.toSorted((a, b) => a - b);
let agrees = bench.completed === ours.counts.answered;
console.log(`requests: benchmark ${bench.completed}, explain ${ours.counts.answered}`);
for (const rank of [50, 99]) {
  const [theirs, own] = [bench[`p${rank}_ttft_ms`], ours.ttft[`p${rank}`] * 1000];
  const close = Math.abs(own - theirs) <= Math.max(5, 0.02 * theirs);
  // The benchmark interpolates between ranks, and explain does not.
  const byRank = sorted[Math.ceil((rank * sorted.length) / 100) - 1] * 1000;
  const figures = `benchmark ${theirs.toFixed(1)} ms (${byRank.toFixed(1)} by nearest rank), explain ${own.toFixed(1)} ms`;
  console.log(`P${rank} TTFT: ${figures}: ${close ? 'agrees' : 'DIFFERS'}`);
  agrees &&= close;
}
process.exitCode = agrees ? 0 : 1;
JS
