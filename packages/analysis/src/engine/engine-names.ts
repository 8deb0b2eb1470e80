// vLLM's spans name no engine, so their resources must tell engines apart.
import { groupBy } from '@tokenwait/core';
import type { Span } from '../spans/span.ts';

/** One process that sent spans. */
export interface Sender {
  /** The engine that it is taken to serve. `EngineNames.settle` can still change it. */
  engine: string;
  /** The random id of the process, where it has one. */
  instance?: string;
  pid?: string;
  /** Its resource names its pod, host or container. */
  placed: boolean;
}

/**
 * Unless it is given one, OpenTelemetry's Python SDK makes up a `service.instance.id` for each process, as a version 4 UUID.
 * With --api-server-count, one engine has several such processes. See `ServiceInstanceIdResourceDetector`.
 */
const RANDOM_ID = /^[\da-f]{8}-[\da-f]{4}-4[\da-f]{3}-[89ab][\da-f]{3}-[\da-f]{12}$/i;

export class EngineNames {
  readonly #senders = new Map<string, Sender>();

  senderOf(resource: ReturnType<Span['resource']>): Sender {
    const first = (...names: string[]): string | undefined =>
      names.map((name) => resource[name]).find((value): value is string => typeof value === 'string' && value !== '');
    const place = first('k8s.pod.name', 'host.name', 'container.id', 'k8s.pod.ip');
    const id = first('service.instance.id');
    const [instance, givenId] = RANDOM_ID.test(id ?? '') ? [id] : [undefined, id];
    const engine = [first('service.name') ?? 'vllm', ...new Set([place, givenId])]
      .filter(Boolean)
      .join('/')
      .slice(0, 256);
    const key = `${engine} ${instance}`;
    const sender = this.#senders.get(key) ?? {
      engine,
      instance,
      pid: first('vllm.process_id'),
      placed: place !== undefined,
    };
    this.#senders.set(key, sender);
    return sender;
  }

  /**
   * Call this once all spans are read. The API servers of one engine have different process ids, so where an id repeats
   * and nothing says where they run, they are replicas. Returns how many processes share an engine with another.
   */
  settle(): number {
    let sharing = 0;
    const withRandomIds = [...this.#senders.values()].filter(({ instance }) => instance);
    for (const senders of groupBy(withRandomIds, ({ engine }) => engine).values()) {
      const pids = senders.flatMap(({ pid, placed }) => (pid && !placed ? pid : []));
      if (new Set(pids).size < pids.length) for (const sender of senders) sender.engine += `/${sender.instance}`;
      else if (senders.length > 1) sharing += senders.length;
    }
    return sharing;
  }
}
