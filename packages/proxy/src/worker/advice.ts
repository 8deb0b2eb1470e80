// The words of every finding, for the log, `/status`, the page and `tokenwait check`.
import { type Finding, formatSeconds, type Notice, type RequestRecord } from '@tokenwait/core';
import type { ServerIdentity, SourceStatus } from '@tokenwait/signals';

export type Advice = Omit<Finding, 'replica'>;
export type Reply = Partial<Pick<RequestRecord, 'streamed' | 'timing' | 'inputTokens' | 'cachedTokens'>>;
export type Source = keyof typeof SOURCES;

export const AT_START =
  'Exact queue and prefill times need vLLM started with --enable-per-request-metrics and without --disable-log-stats, ' +
  'and cache hits need --enable-prompt-tokens-details. The first replies will show whether it was.';

/** The links whose state is that of their last read or write. */
const SOURCES = {
  metrics: {
    remedy: 'Start vLLM without --disable-log-stats, and let /metrics through at the address in --upstream.',
    impact: 'Without its gauges, waits for a slot or for the KV cache are unexplained.',
  },
  gpu: {
    remedy: "Set --gpu-metrics to the GPU exporter's URL or to nvidia-smi, and --gpus to this replica's GPUs.",
    impact: "Spans have no GPU readings, so a slow engine cannot be traced to the GPU's throttling.",
  },
  collector: {
    remedy: 'Set --otlp-endpoint or OTEL_EXPORTER_OTLP_ENDPOINT to an OTLP receiver, and --otlp-protocol to match.',
    impact: 'No traces reach your trace store.',
  },
  collector_metrics: {
    remedy: 'Set OTEL_EXPORTER_OTLP_METRICS_ENDPOINT to an OTLP receiver that takes metrics.',
    impact: "The metrics are only on the admin port's /metrics.",
  },
  record: {
    remedy: 'Set --record to a file in a folder that exists, can be written and has room.',
    impact: 'No file keeps the requests for explain, diff and whatif.',
  },
};

export function ofSource(link: Source, { ok, message }: SourceStatus): Advice {
  const found = /[.)"]$/.test(message) ? message : `${message}.`;
  return ok ? { link, state: 'ok', found } : { link, state: 'broken', found, ...SOURCES[link] };
}

export function ofUnsetSource(link: Source): Advice {
  return { link, state: 'gap', found: 'none is set.', ...SOURCES[link] };
}

/** A flag that has no effect is a fault. An `OTEL_` variable may be meant for the pod's other programs. */
export function ofWarning(warning: string): Advice {
  return { link: 'settings', state: /^(--|TOKENWAIT_)/.test(warning) ? 'broken' : 'gap', found: warning };
}

export function ofIdentity(identity: ServerIdentity | undefined): Advice {
  const remedy = 'Start vLLM, or set --upstream to its address. Over HTTPS, see --upstream-ca and --upstream-cert.';
  if (!identity) {
    return { link: 'vllm', state: 'broken', found: 'does not answer.', remedy, impact: 'Requests get 502.' };
  }
  const { product, version, models } = identity;
  const server = product ? [product, version].filter(Boolean).join(' ') : 'answers, but gives no vLLM version';
  const found = server + (models.length > 0 ? `, serving ${models.slice(0, 5).join(', ').slice(0, 300)}` : '');
  if (product) return { link: 'vllm', state: 'ok', found };
  return {
    link: 'vllm',
    state: 'gap',
    found: `${found}.`,
    remedy: 'Set --upstream to vLLM itself, or let /version and /v1/models through.',
    impact: 'Until a reply shows that it is vLLM, streams may have no token counts or timings.',
  };
}

export interface ReplyContext {
  /** vLLM's flags are no use to such a server. */
  otherEngine?: string;
  injectUsage: boolean;
  adminUrl: string;
}

const sendSpansTo = (adminUrl: string): string => `start it with --otlp-traces-endpoint ${adminUrl}/v1/traces`;

export function ofReply(reply: Reply, { otherEngine, injectUsage, adminUrl }: ReplyContext): Advice[] {
  if (otherEngine) {
    const found = `this is ${otherEngine}, not vLLM, so queue and prefill are at best estimates, and a stream has token counts only if its client asks for them.`;
    return [{ link: 'timings', state: 'gap', found }];
  }
  if (reply.inputTokens === undefined && reply.streamed && reply.timing?.source !== 'response') {
    const found = 'a stream had no usage event, so no timings or token counts.';
    const remedy = injectUsage
      ? 'We ask for it only once a server is known to be vLLM.'
      : '--inject-usage asks for it.';
    return [{ link: 'usage', state: 'gap', found, remedy }];
  }
  return [ofTiming(reply, adminUrl), ...(reply.inputTokens === undefined ? [] : [ofCachedTokens(reply)])];
}

function ofTiming({ timing }: Reply, adminUrl: string): Advice {
  const link = 'timings';
  if (timing && timing.source !== 'estimated') {
    const found = `exact queue and prefill times come with its ${timing.source === 'response' ? 'replies' : 'spans'}.`;
    return { link, state: 'ok', found };
  }
  return {
    link,
    state: 'gap',
    found: 'a reply had no timings.',
    remedy:
      'Restart vLLM (0.25 or newer) with --enable-per-request-metrics, and without --disable-log-stats, or it will not ' +
      `start. Only for /v1/messages, n > 1 or an older vLLM (from 0.10.2), ${sendSpansTo(adminUrl)}`,
    impact: "Unless vLLM's spans arrive, queue and prefill times are estimates.",
  };
}

function ofCachedTokens({ cachedTokens }: Reply): Advice {
  const link = 'cached_tokens';
  if (cachedTokens !== undefined) return { link, state: 'ok', found: 'counts of cached tokens come with its replies.' };
  return {
    link,
    state: 'gap',
    found: 'a reply had no count of cached tokens.',
    remedy: 'Start vLLM with --enable-prompt-tokens-details. Older releases then give one only for a cache hit.',
    impact: 'A miss of the prefix cache is only inferred, from how long the prefill took.',
  };
}

const TRAFFIC = {
  unseen_traffic: {
    found: 'the engine runs requests that do not pass this proxy.',
    remedy: "Point every client at the proxy's --port.",
    impact: 'They cannot be named, so verdicts are less sure.',
  },
  several_servers: {
    found: 'several servers answer at this address, as behind a load balancer.',
    remedy: 'Run a proxy beside each, with that server as its --upstream.',
    impact: 'Measured phases stay exact, but no blocker is named and most waits are unexplained.',
  },
  router: {
    found: 'this is a router for disaggregated prefill.',
    remedy: 'Run a proxy before each engine, with that engine as its --upstream.',
    impact: 'The prefill leg cannot be seen, and is unexplained.',
  },
  several_engines: {
    found: 'this server runs several engines (data parallelism), and the rank of a request could not be told.',
    remedy: '--pick-rank makes every rank certain.',
    impact: 'Such a request gets no blocker.',
  },
};

export function ofTraffic(kind: keyof typeof TRAFFIC): Advice {
  return { link: 'traffic', state: 'gap', ...TRAFFIC[kind] };
}

export function ofNotice(notice: Notice, adminUrl: string): Advice | undefined {
  switch (notice.kind) {
    case 'restarted':
      return undefined;
    case 'stuck':
      return {
        link: 'engine',
        state: 'broken',
        found: `STUCK. The engine has made no step for over ${formatSeconds(notice.seconds)}, with ${notice.requests} open requests.`,
        remedy: "Take it out of rotation and read vLLM's log.",
      };
    case 'unstuck':
      return { link: 'engine', state: 'ok', found: `stepping again, after ${formatSeconds(notice.seconds)}.` };
    case 'engine_spans_arriving':
      return { link: 'engine_spans', state: 'ok', found: "vLLM's own spans are arriving, and give exact timings." };
    case 'engine_spans_missing':
      return {
        link: 'engine_spans',
        state: 'gap',
        found: 'vLLM sends no spans of its own here, so requests do not wait for them.',
        remedy: `To get them, ${sendSpansTo(adminUrl)}`,
        impact: 'Where a reply has no timings, queue and prefill times are estimates.',
      };
    default:
      return ofTraffic(notice.kind);
  }
}

export function ofUnservedTarget(model: string): Advice {
  return {
    link: 'targets',
    state: 'gap',
    found: `A target names the model ${JSON.stringify(model)}, which no upstream is known to serve.`,
    remedy: 'In --ttft-target and --decode-target, use its name from /v1/models, or tenant:NAME for a tenant.',
    impact: 'That target applies to no request.',
  };
}
