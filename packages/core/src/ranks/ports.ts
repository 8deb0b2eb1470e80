// With an external load balancer, each data-parallel rank has a port of its own, and so comes to us as a replica. vLLM
// allows that only for MoE models, whose ranks step together (see `create_engine_config` in vllm/engine/arg_utils.py).
// So this rewrites their events as those of one server, to which every request names its rank.
import { MAX_GAUGE_AGE_SECONDS } from '../engine/workload.ts';
import type { SchedulerSample } from '../samples.ts';

export class RankPorts {
  /** The newest sample of each replica that shows one engine. */
  readonly #samples = new Map<string, SchedulerSample>();
  /** Their names, in the order of their ranks. */
  #ports: string[] = [];

  /** The replica that stands for all ports, and a port's place among them. */
  placeOf(name = ''): { server: string; index?: number } {
    const index = this.#ports.length > 1 ? this.#ports.indexOf(name) : -1;
    return index < 0 ? { server: name } : { server: this.#ports[0] as string, index };
  }

  /** Whether some of the ranks that a port steps with are certainly not behind this proxy. */
  lacksRanks(name: string): boolean {
    const { rank = 0 } = this.#samples.get(name) ?? {};
    return rank > 0 && rank >= this.#ports.length;
  }

  /** The samples for `placeOf(name).server`. The ports are scraped at different moments, so the first sets the pace. */
  sample(name: string, sample: SchedulerSample): SchedulerSample[] {
    const before = this.#samples.get(name);
    if ((sample.engines ?? 1) > 1) this.#samples.delete(name);
    else this.#samples.set(name, sample);
    if (!before || before.rank !== sample.rank) this.#group();
    const { index } = this.placeOf(name);
    if (index === undefined) return [sample];
    const all = index === 0 ? this.#ports.map((port) => this.#samples.get(port) as SchedulerSample) : [];
    if (all.some(({ at }) => sample.at - at > MAX_GAUGE_AGE_SECONDS)) return [];
    return all.map((each) => ({ ...each, at: sample.at, rank: each.rank ?? 0, engines: all.length }));
  }

  /** Where a rank occurs twice, there are several servers, and nothing says which ports belong together. */
  #group(): void {
    const ports = [...this.#samples].map(([name, { rank = 0 }]) => ({ name, rank })).sort((a, b) => a.rank - b.rank);
    const oneServer = new Set(ports.map(({ rank }) => rank)).size === ports.length;
    this.#ports = oneServer ? ports.map(({ name }) => name) : [];
  }
}
