// Checks the simulator's time and memory on eight replicas, and that both grow in step with the requests.
//   node bench/simulator.mjs
import { execFileSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';

const LIMITS = { seconds: 3, growth: 13 };
const bundle = new URL('../node_modules/.cache/simulator.mjs', import.meta.url);

if (process.argv[2]) {
  const { simulate } = await import(bundle.href);
  const megabytesAtStart = process.memoryUsage().rss / 2 ** 20;
  let [state, at] = [1, 0];
  const random = () => {
    state = (Math.imul(state, 1_664_525) + 1_013_904_223) >>> 0;
    return (state + 1) / 2 ** 32;
  };
  const exponential = (mean) => -mean * Math.log(random());
  // 25,000 requests are an hour. Each has one of 200 system prompts, which together outgrow a replica's KV cache.
  const calls = Array.from({ length: Number(process.argv[2]) }, () => {
    at += exponential(3600 / 25_000);
    const prefixes = [{ key: Math.floor(200 * random() ** 2), endToken: 4096 }];
    const [promptTokens, outputTokens] = [4096 + Math.ceil(exponential(4000)), 1 + Math.ceil(exponential(350))];
    return { at, frontendSeconds: 0.005, replica: 0, prefixes, promptTokens, outputTokens };
  });
  const limits = { slots: 256, tokenBudget: 8192, kvTokens: 400_000, blockTokens: 64, asyncScheduling: true };
  const costs = { step: 0.01, perSequence: 5e-5, perToken: 5e-5, perContextToken: 5e-8, perAttentionPair: 2e-9 };
  const before = process.cpuUsage();
  const { ttft } = simulate(calls, { limits, costs, replicas: 8, routing: 'least-requests' });
  const { user, system } = process.cpuUsage(before);
  if (!ttft.every((seconds) => seconds > 0)) throw new Error('A request got no token.');
  const megabytes = process.resourceUsage().maxRSS / 1024 - megabytesAtStart;
  console.log(JSON.stringify({ seconds: (user + system) / 1e6, megabytes }));
} else {
  // Node 20 cannot run TypeScript, so the source is bundled first.
  const { Rolldown } = await import('tsdown');
  const input = fileURLToPath(new URL('../packages/core/src/simulator/simulate.ts', import.meta.url));
  await Rolldown.build({ input, output: { file: fileURLToPath(bundle) } });
  const [small, large] = [25_000, 250_000].map((requests) => {
    const used = JSON.parse(execFileSync(process.execPath, [fileURLToPath(import.meta.url), String(requests)]));
    console.log(`${requests} requests: ${used.seconds.toFixed(2)} s of CPU, ${Math.round(used.megabytes)} MB`);
    return used;
  });
  const growth = Math.max(large.seconds / small.seconds, large.megabytes / small.megabytes);
  process.exitCode = small.seconds < LIMITS.seconds && growth < LIMITS.growth ? 0 : 1;
}
