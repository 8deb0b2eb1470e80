import { type Report, type TargetRules, unknownInTargets } from '@tokenwait/core';
import type { Replica } from '@tokenwait/pipeline';

interface ProbedReplica {
  replica: Replica;
  listedModels: boolean;
  /** Probes the server again. It never rejects. */
  ask(): Promise<unknown>;
}

/**
 * Warns once of each target that names a model which no upstream serves. A sidecar usually starts before its vLLM, so
 * where a server listed no models at the start, the check waits for the first successful request and asks again.
 */
export class TargetCheck {
  readonly #rules: TargetRules;
  readonly #log: (line: string) => void;
  #postponed: ProbedReplica[] | undefined;

  constructor(rules: TargetRules, log: (line: string) => void) {
    this.#rules = rules;
    this.#log = log;
  }

  afterProbes(servers: ProbedReplica[]): void {
    if (servers.every(({ listedModels }) => listedModels)) this.#warn(servers);
    else if (this.#unserved(servers).length > 0) this.#postponed = servers;
  }

  onReport({ record }: Report): void {
    const servers = this.#postponed;
    if (!servers || record.outcome !== 'ok') return;
    this.#postponed = undefined;
    void Promise.all(servers.map(({ ask }) => ask())).then(() => this.#warn(servers));
  }

  #unserved(servers: ProbedReplica[]): string[] {
    return unknownInTargets(this.#rules, 'model', (model) => servers.some(({ replica }) => replica.serves(model)));
  }

  #warn(servers: ProbedReplica[]): void {
    for (const model of this.#unserved(servers)) {
      this.#log(
        `A target names the model ${JSON.stringify(model)}, which no upstream is known to serve. Use its name from /v1/models, or tenant:NAME for a tenant.`,
      );
    }
  }
}
