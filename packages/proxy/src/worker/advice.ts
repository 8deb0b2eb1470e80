import { formatSeconds, type Notice, type Report } from '@tokenwait/core';
import type { Log } from '../log.ts';

const NO_BLOCKERS = 'Measured phases stay exact, but no blocker is named and most waits are unexplained.';

const FINDINGS = {
  engine_spans_arriving: "vLLM's own spans are arriving, and give exact timings.",
  engine_spans_missing: 'vLLM sends no spans of its own here, so requests do not wait for them.',
  unseen_traffic:
    'the engine runs requests that do not pass this proxy. They cannot be named, so verdicts are less sure.',
  several_servers: `several servers answer at this address, as behind a load balancer. ${NO_BLOCKERS} Run a proxy beside each.`,
  router:
    'this is a router for disaggregated prefill, so the prefill leg cannot be seen and is unexplained. Run a proxy before each engine.',
  several_engines:
    'this server runs several engines (data parallelism), and the rank of a request could not be told. Such a request gets no blocker. --pick-rank makes every rank certain.',
};

/** Says what each server offers and which flag would give more, once for each finding. */
export class Advice {
  readonly #said = new Set<string>();
  readonly #log: Log;
  readonly #injectUsage: boolean;
  #adminUrl = '';

  constructor(log: Log, injectUsage: boolean) {
    this.#log = log;
    this.#injectUsage = injectUsage;
  }

  atStart(adminUrl: string): void {
    this.#adminUrl = adminUrl;
    this.#log(
      'Exact queue and prefill times need vLLM started with --enable-per-request-metrics and without --disable-log-stats, and cache hits need ' +
        '--enable-prompt-tokens-details. The first replies will show whether it was.',
    );
  }

  onReport({ record }: Report): void {
    const { replica, timing: engine, inputTokens, cachedTokens } = record;
    if (replica === undefined || !record.generates || record.outcome !== 'ok' || record.unobserved) return;
    if (record.otherEngine) {
      this.#once(
        replica,
        `this is ${record.otherEngine}, not vLLM, so queue and prefill are at best estimates, and a stream has token counts only if its client asks for them.`,
      );
      return;
    }
    if (record.leg === 'both') this.#once(replica, FINDINGS.router);
    if (engine?.source === 'response') this.#once(replica, 'exact queue and prefill times come with its replies.');
    else if (inputTokens === undefined && record.streamed && !this.#injectUsage) {
      this.#once(replica, 'a stream had no usage event, so no timings or token counts. --inject-usage asks for it.');
    } else if (inputTokens === undefined && record.streamed) {
      this.#once(
        replica,
        'a stream had no usage event, so no timings or token counts. We ask for it only once a server is known to be vLLM.',
      );
    } else if (engine?.source !== 'engine_span') {
      this.#once(
        replica,
        'a reply had no timings. For exact ones, restart vLLM (0.25 or newer) with --enable-per-request-metrics, ' +
          'and without --disable-log-stats, or it will not start. ' +
          `Only for /v1/messages, n > 1 or an older vLLM (from 0.10.2), ${this.#howToSendSpans()}`,
      );
    }
    if (inputTokens === undefined) return;
    this.#once(
      replica,
      cachedTokens === undefined
        ? 'a reply had no count of cached tokens. For cache hits, start vLLM with --enable-prompt-tokens-details.'
        : 'counts of cached tokens come with its replies.',
    );
  }

  onNotice(notice: Notice): void {
    const { replica } = notice;
    if (notice.kind === 'stuck') {
      const { seconds, requests } = notice;
      this.#log(
        `${replica}: STUCK. The engine has made no step for ${formatSeconds(seconds)}, with ${requests} open requests.`,
        'error',
      );
    } else if (notice.kind === 'unstuck')
      this.#log(`${replica}: stepping again, after ${formatSeconds(notice.seconds)}.`);
    else if (notice.kind !== 'restarted') this.#once(replica, FINDINGS[notice.kind]);
  }

  #howToSendSpans(): string {
    return `start it with --otlp-traces-endpoint ${this.#adminUrl}/v1/traces`;
  }

  #once(replica: string, finding: string): void {
    const line = `${replica}: ${finding}`;
    if (this.#said.has(line)) return;
    this.#said.add(line);
    this.#log(line);
  }
}
