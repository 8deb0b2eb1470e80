import { type SchedulerSample, sumOverEngines } from '@tokenwait/core';
import { ADAPTER_SERIES, type EngineConfig, readEngineConfig } from './engine-config.ts';
import { type Transport, transportOf } from './http-get.ts';
import { type Attempt, poll, type Watch } from './poll.ts';
import { ALIASES, readSchedulerPage, SCHEDULER_SERIES, type SchedulerValues } from './scheduler-page.ts';
import { requireOk, scrape } from './scraper.ts';
import { SourceError, type SourceStatus } from './status.ts';

export interface SchedulerWatchOptions extends Transport {
  /** vLLM's base URL, which may have a path prefix. */
  url: URL;
  headers?: Record<string, string>;
  /** Default 250. */
  intervalMs?: number;
  /** Monotonic seconds. */
  now: () => number;
  /** Called once for each engine in a scrape. */
  onSample(sample: SchedulerSample): void;
  /** Called before the samples of each scrape. */
  onConfig?(config: EngineConfig): void;
  onStatus(status: SourceStatus): void;
  onTimeout?(): void;
  /** While it says no and the gauges show no work, the server is read less often: each read is a line in its access log. */
  hasOpenRequests?(): boolean;
}

const OTHER_SERIES = [
  ['SGLang', /^sglang[:_]/m],
  ['llama.cpp', /^llamacpp[:_]/m],
  ['TensorRT-LLM', /^trtllm_|^\[.{0,4096}"iterLatencyMS"/m],
  ['Dynamo', /^dynamo_/m],
  ['LiteLLM', /^litellm_/m],
] as const;
const SUBJECT = "vLLM's /metrics";
/** A server that ignores the filter does so until it is restarted, which is seldom. */
const FILTER_RETRY_SECONDS = 300;
/**
 * vLLM never removes a row of its adapter series, which can thus grow far larger than all the others. We need only its
 * `max_lora`, which takes a restart to change, and vLLM does not restart in less time than this.
 */
const ADAPTER_RETRY_SECONDS = 15;
/** Longer than the gaps in steady traffic, so that this goes on being read at the full rate. */
const IDLE_AFTER_SECONDS = 2;

export function watchScheduler(options: SchedulerWatchOptions): Watch {
  const { url, headers, intervalMs = 250, now, onSample, onStatus } = options;
  const { filtered, withAdapters, full } = metricsUrls(url);
  let filterFrom = Number.NEGATIVE_INFINITY;
  let adaptersFrom = Number.NEGATIVE_INFINITY;
  let adapterSlots: number | undefined;

  /** Adds what a page says of the server's settings to its readings. */
  function withConfig(text: string, values: SchedulerValues[], askedForAdapters: boolean): SchedulerValues[] {
    const config = readEngineConfig(text);
    if (askedForAdapters) adapterSlots = config.adapterSlots;
    // The series appears only after the engine's first step, and asking for one that is absent costs nothing.
    if (askedForAdapters && adapterSlots === undefined) adaptersFrom = Number.NEGATIVE_INFINITY;
    options.onConfig?.({ ...config, adapterSlots });
    return adapterSlots ? values.map((engine) => ({ ...engine, adapterSlots })) : values;
  }

  async function attempt(signal: AbortSignal): Promise<Attempt<SchedulerSample[]>> {
    const request = { subject: SUBJECT, headers, signal, ...transportOf(options) };
    const tryFilter = now() >= filterFrom;
    if (tryFilter) {
      const askForAdapters = now() >= adaptersFrom;
      if (askForAdapters) adaptersFrom = now() + ADAPTER_RETRY_SECONDS;
      // A tenth of the cost or less, but empty where vLLM runs several API servers.
      const page = await scrape(askForAdapters ? withAdapters : filtered, request);
      const at = now();
      const values = page.status === 200 ? readSchedulerPage(page.text) : [];
      if (values.length > 0) return success(at, withConfig(page.text, values, askForAdapters));
      adaptersFrom = Number.NEGATIVE_INFINITY;
    }
    const page = await scrape(full, request);
    const at = now();
    requireOk(SUBJECT, page);
    const values = readSchedulerPage(page.text);
    if (values.length === 0) throw new SourceError(whyEmpty(page.text));
    // Only now is the filter to blame, and not a server that is still starting.
    if (tryFilter) filterFrom = at + FILTER_RETRY_SECONDS;
    return success(at, withConfig(page.text, values, true));
  }

  let busyAt = now();
  let tokensBefore: number | undefined;
  const onScrape = (samples: SchedulerSample[]): void => {
    const { running, waiting, generationTokensTotal: tokens } = sumOverEngines(samples);
    if (running !== 0 || waiting !== 0 || tokens !== tokensBefore) busyAt = now();
    tokensBefore = tokens;
    for (const sample of samples) onSample(sample);
  };
  const isIdle = (): boolean => {
    if (options.hasOpenRequests?.()) busyAt = now();
    return now() - busyAt >= IDLE_AFTER_SECONDS;
  };
  return poll({ intervalMs, attempt, isIdle, onSample: onScrape, onStatus, onTimeout: options.onTimeout });
}

function metricsUrls(base: URL): { filtered: URL; withAdapters: URL; full: URL } {
  const full = new URL(base);
  full.pathname = `${base.pathname.replace(/\/+$/, '')}/metrics`;
  const filtered = new URL(full);
  filtered.pathname += '/'; // Without the slash, vLLM ignores the filter.
  for (const name of SCHEDULER_SERIES) filtered.searchParams.append('name[]', `vllm:${name}`);
  const withAdapters = new URL(filtered);
  withAdapters.searchParams.append('name[]', `vllm:${ADAPTER_SERIES}`);
  return { filtered, withAdapters, full };
}

function success(at: number, values: SchedulerValues[]): Attempt<SchedulerSample[]> {
  const missing = Object.entries(ALIASES)
    .filter(([field]) => values.some((engine) => !(field in engine)))
    .map(([, [name]]) => `vllm:${name}`);
  const engines = values.length > 1 ? ` for ${values.length} engines` : '';
  const gaps = missing.length > 0 ? `; it lacks ${missing.join(', ')}` : '';
  return {
    sample: values.map((engine) => ({ at, ...engine })),
    status: { ok: true, message: `Reading ${SUBJECT}${engines}${gaps}.` },
  };
}

function whyEmpty(text: string): string {
  const other = OTHER_SERIES.find(([, prefix]) => prefix.test(text))?.[0];
  return other
    ? `/metrics has ${other}'s series, and only vLLM's are read.`
    : `${SUBJECT} has no scheduler series; --disable-log-stats removes them.`;
}
