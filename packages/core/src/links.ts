// What `tokenwait check`, `/status` and the page say of the links between the proxy and all that it depends on.

/** In the order in which they are shown, each with its label. */
export const LINKS = {
  settings: 'Settings',
  proxy: 'Proxy',
  vllm: 'vLLM',
  request: 'Test request',
  engine: 'Engine',
  traffic: 'Traffic',
  usage: 'Token counts',
  timings: 'Timings',
  cached_tokens: 'Cached tokens',
  engine_spans: "vLLM's spans",
  metrics: "vLLM's metrics",
  gpu: 'GPU',
  collector: 'Collector',
  collector_metrics: 'OTLP metrics',
  record: 'Record file',
  targets: 'Targets',
};

export interface Finding {
  link: keyof typeof LINKS;
  /** Absent for a link that all replicas share. */
  replica?: string;
  /** With a `gap`, all that was set up works, and more could be known. */
  state: 'ok' | 'gap' | 'broken';
  found: string;
  /** It names the flag or the environment variable. */
  remedy?: string;
  /** What cannot be told or done until then. */
  impact?: string;
}

export function inLinkOrder(findings: readonly Finding[]): Finding[] {
  const order = Object.keys(LINKS);
  return findings.toSorted((a, b) => order.indexOf(a.link) - order.indexOf(b.link));
}

/** As in "1 broken, 2 with a gap, 4 ok". */
export function linkCountWords(findings: readonly Finding[]): string {
  return Object.entries({ broken: 'broken', gap: 'with a gap', ok: 'ok' })
    .flatMap(([state, words]) => {
      const { length } = findings.filter((each) => each.state === state);
      return length > 0 ? `${length} ${words}` : [];
    })
    .join(', ');
}
