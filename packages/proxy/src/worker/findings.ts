import {
  type Finding,
  inLinkOrder,
  type Notice,
  type Report,
  type TargetRules,
  unknownInTargets,
} from '@tokenwait/core';
import type { Replica } from '@tokenwait/pipeline';
import type { SourceStatus } from '@tokenwait/signals';
import type { Level, Log } from '../log.ts';
import * as advice from './advice.ts';
import { whyUnreachable } from './otlp-out/address.ts';
import type { OtlpTarget } from './otlp-out/sender.ts';

export interface FindingsOptions {
  log: Log;
  injectUsage: boolean;
  targets: TargetRules;
  otlp?: { traces?: OtlpTarget; metrics?: OtlpTarget };
  /** Whether the record file could be opened. Absent where there is none. */
  record?: Promise<SourceStatus>;
  /** Of the settings that cannot be honoured. */
  warnings?: string[];
}

/** By the subject that the pipeline gives each status, which for a replica's links begins with its name. */
const SOURCES = new Map<string, advice.Source>([
  ['scheduler', 'metrics'],
  ['GPU', 'gpu'],
  ['otlp', 'collector'],
  ['otlp metrics', 'collector_metrics'],
  ['record', 'record'],
]);
/** Nothing tells us when these are over, so each is shown for this long after it was last seen. */
const PASSING: Finding['link'][] = ['traffic', 'usage'];
const PASSING_MS = 600_000;

/** What is known of each link now. The proxy keeps it up to date, and `tokenwait check` fills it once. */
export class Findings {
  /** For the advice on where vLLM should send its spans. */
  adminUrl = '';
  readonly #options: FindingsOptions;
  readonly #replicas = new Map<string, Replica>();
  readonly #found = new Map<string, { finding: Finding; atMs: number }>();
  readonly #logged = new Set<string>();
  /** Those whose port has not answered yet. After that, the exports themselves tell their state. */
  readonly #unreached = new Map<string, OtlpTarget | undefined>();
  #isStopped = false;

  constructor(options: FindingsOptions) {
    const { otlp, record } = options;
    this.#options = options;
    this.#unreached.set('otlp', otlp?.traces).set('otlp metrics', otlp?.metrics);
    if (!otlp?.traces) this.#set(advice.ofUnsetSource('collector'));
    if (record) void record.then((status) => this.#set(advice.ofSource('record', status)));
    else this.#set(advice.ofUnsetSource('record'));
  }

  addReplica(replica: Replica, hasGpuSource: boolean): void {
    this.#replicas.set(replica.name, replica);
    if (!hasGpuSource) this.#set(advice.ofUnsetSource('gpu'), replica.name);
  }

  /** Tries each upstream and OTLP receiver that is not known to answer. It never rejects. */
  async probe(): Promise<void> {
    const silent = [...this.#replicas.values()].filter(
      ({ name }) => (this.#get('vllm', name)?.state ?? 'broken') === 'broken',
    );
    await Promise.all([
      ...silent.map((replica) => this.#identify(replica)),
      ...[...this.#unreached].map(([subject, target]) => target && this.#reach(subject, target)),
    ]);
  }

  /** The probes that are cut short from now on say nothing of their links. */
  stop(): void {
    this.#isStopped = true;
  }

  onStatus(subject: string, status: SourceStatus): void {
    this.#options.log(`${subject}: ${status.message}`, status.ok ? 'info' : 'warn');
    const [, name, source = subject] = /^(.*) (scheduler|GPU)$/s.exec(subject) ?? [];
    const [link, replica] = [SOURCES.get(source), this.#replicas.get(name ?? '')];
    if (!link) return;
    this.#unreached.delete(subject);
    const before = this.#get(link, name);
    const { found } = this.#set(advice.ofSource(link, status), name);
    // `/metrics` is read all the time, so it is the first to show that a server has gone or come back.
    if (replica && link === 'metrics' && before && before.found !== found) void this.#identify(replica);
  }

  onReport({ record }: Report): void {
    const { replica } = record;
    if (replica === undefined || !record.generates || record.outcome !== 'ok' || record.unobserved) return;
    if (record.leg === 'both') this.#tellOnce(advice.ofTraffic('router'), replica);
    this.onReply(replica, record);
  }

  onReply(replica: string, reply: advice.Reply): void {
    const otherEngine = this.#replicas.get(replica)?.otherEngine;
    const context = { otherEngine, injectUsage: this.#options.injectUsage, adminUrl: this.adminUrl };
    for (const each of advice.ofReply(reply, context)) {
      // Some replies never have timings or cached tokens. One that does shows vLLM's flags, until vLLM is restarted.
      if (this.#get(each.link, replica)?.state !== 'ok') this.#tellOnce(each, replica);
    }
  }

  onNotice(notice: Notice): void {
    const { replica, kind } = notice;
    if (kind === 'restarted') this.#forgetReplies(replica);
    const found = advice.ofNotice(notice, this.adminUrl);
    if (found?.link === 'engine') this.#tell(found, replica);
    else if (found) this.#tellOnce(found, replica);
  }

  list(): Finding[] {
    const findings = [...this.#found.values()].flatMap(({ finding, atMs }): Finding[] => {
      if (PASSING.includes(finding.link) && performance.now() - atMs > PASSING_MS) return [];
      // No flag gives another server vLLM's gauges, so nothing is there to mend.
      const isForeign =
        finding.link === 'metrics' &&
        finding.state === 'broken' &&
        this.#replicas.get(finding.replica ?? '')?.otherEngine;
      return [isForeign ? { ...finding, state: 'gap', remedy: undefined } : finding];
    });
    const warnings = (this.#options.warnings ?? []).map(advice.ofWarning);
    return inLinkOrder([...warnings, ...findings, ...this.#unservedTargets()]);
  }

  async #identify(replica: Replica): Promise<void> {
    const identity = await replica.server.ask();
    if (this.#isStopped) return;
    for (const model of identity?.models ?? []) replica.addModel(model);
    if (!identity) this.#forgetReplies(replica.name);
    this.#tell(advice.ofIdentity(identity), replica.name);
    for (const finding of this.#unservedTargets()) this.#logOnce(lineOf(finding), 'warn');
  }

  async #reach(subject: string, { url }: OtlpTarget): Promise<void> {
    const reason = await whyUnreachable(url);
    if (this.#isStopped || !this.#unreached.has(subject)) return;
    if (reason) this.#logOnce(`${subject}: ${reason}. Will keep trying.`, 'warn');
    else this.#unreached.delete(subject);
    const status = { ok: !reason, message: reason ?? 'its port answers, and nothing has been sent yet' };
    this.#set(advice.ofSource(SOURCES.get(subject) as advice.Source, status));
  }

  /** None until every server has listed its models. */
  #unservedTargets(): Finding[] {
    const replicas = [...this.#replicas.values()];
    if (!replicas.every(({ server }) => server.identity?.models.length)) return [];
    const isServed = (model: string): boolean =>
      replicas.some((replica) => replica.serves(model) || replica.server.identity?.models.includes(model));
    return unknownInTargets(this.#options.targets, 'model', isServed).map(advice.ofUnservedTarget);
  }

  #forgetReplies(replica: string): void {
    for (const link of ['timings', 'cached_tokens'] as const) this.#found.delete(keyOf(link, replica));
  }

  #get(link: Finding['link'], replica?: string): Finding | undefined {
    return this.#found.get(keyOf(link, replica))?.finding;
  }

  #set(found: advice.Advice, replica?: string): Finding {
    const finding = { ...found, replica };
    this.#found.set(keyOf(found.link, replica), { finding, atMs: performance.now() });
    return finding;
  }

  /** Logs each change. */
  #tell(found: advice.Advice, replica: string): void {
    const before = this.#get(found.link, replica);
    const finding = this.#set(found, replica);
    if (finding.found !== before?.found)
      this.#options.log(lineOf(finding), finding.state === 'broken' ? 'error' : 'info');
  }

  /** For what traffic shows, which can change from one request to the next. */
  #tellOnce(found: advice.Advice, replica: string): void {
    this.#logOnce(lineOf(this.#set(found, replica)));
  }

  #logOnce(line: string, level?: Level): void {
    if (!this.#logged.has(line)) this.#options.log(line, level);
    this.#logged.add(line);
  }
}

const keyOf = (link: Finding['link'], replica = ''): string => `${link} ${replica}`;

/** The remedy comes last, because it can end in a URL. */
function lineOf({ replica, found, impact, remedy }: Finding): string {
  return [replica !== undefined && `${replica}:`, found, impact, remedy].filter(Boolean).join(' ');
}
