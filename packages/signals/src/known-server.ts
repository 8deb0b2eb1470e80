import { httpGet, type Transport } from './http-get.ts';
import { NOTHING_LISTENS } from './status.ts';

/** What a server says that it is. */
export interface ServerIdentity {
  /** Such as `vLLM` or `SGLang`. Absent where it gives no sign, as behind a gateway that passes on only some paths. */
  product?: string;
  version?: string;
  models: string[];
}

/** By the `owned_by` that each writes into `/v1/models`. TensorRT-LLM has a `/version` just like vLLM's. */
const OTHER_PRODUCTS = new Map([
  ['sglang', 'SGLang'],
  ['tensorrt_llm', 'TensorRT-LLM'],
  ['llamacpp', 'llama.cpp'],
  ['nvidia', 'Dynamo'],
  ['openai', 'LiteLLM or a like gateway'],
]);
/** Only vLLM's V1 engine labels its series with `engine`. */
const V1_SERIES = /^vllm[:_]num_requests_running\{(.{0,512},)?engine="/m;
/**
 * Some of these put `usage` on every event once it is asked for. Their reply then looks just like that of
 * --enable-force-include-usage, which must pass as it is, so here alone the version has a say, and only against the edit.
 */
const EARLY_VLLM = /^0\.[2-6]\./;
const LIMITS = { subject: 'The upstream', timeoutMs: 5000, maxMebibytes: 1 };
/** Nothing is listening yet, as where a sidecar starts before its vLLM. Asking again costs the server nothing. */
const NOT_LISTENING = new RegExp(`${NOTHING_LISTENS}|ENOTFOUND`);
/** A server on the same machine or network answers in a few milliseconds. */
const MAX_WAIT_MS = 250;
/** Another server can take the address without our seeing a connection fail. */
const ASK_AGAIN_MS = 60_000;

type Options = Transport & { headers?: Record<string, string> };

/** Finds out what stands at an address, and so whether we may ask it for the usage event. It sends only `GET`s. */
export class KnownServer {
  /** Absent until it has answered. */
  identity: ServerIdentity | undefined;
  readonly #url: URL;
  readonly #options: Options;
  readonly #stopping = new AbortController();
  #shownByReplies: boolean | undefined;
  #askedAtMs: number | undefined;
  #asking: Promise<ServerIdentity | undefined> | undefined;
  #briefWait: Promise<unknown> | undefined;

  constructor(url: URL, options: Options) {
    this.#url = url;
    this.#options = options;
  }

  /** Whether asking for the usage event only adds an event, which we can take out again. Absent where that is unknown. */
  get canUndoEdit(): boolean | undefined {
    const { product, version = '' } = this.identity ?? {};
    return (
      this.#shownByReplies ?? (product === undefined ? undefined : product === 'vLLM' && !EARLY_VLLM.test(version))
    );
  }

  /** A reply has shown the answer to that. */
  showed(canUndoEdit: boolean): void {
    this.#shownByReplies = canUndoEdit;
  }

  /** It could not be reached, so what comes back may be another server, and is asked afresh. */
  wentAway(): void {
    this.#shownByReplies = this.#askedAtMs = undefined;
  }

  /**
   * Asks if there is no recent answer. While the server is being asked afresh, it gives something to wait for, which ends
   * within `MAX_WAIT_MS` of the question, answered or not.
   */
  askIfDue(): Promise<unknown> | undefined {
    if (this.#askedAtMs === undefined || performance.now() - this.#askedAtMs > ASK_AGAIN_MS) void this.ask();
    return this.#briefWait;
  }

  /** Gives nothing where the server does not answer. It never rejects. */
  ask(): Promise<ServerIdentity | undefined> {
    if (this.#asking) return this.#asking;
    const isFirst = this.#askedAtMs === undefined;
    this.#askedAtMs = performance.now();
    const asking = this.#identify()
      .then((identity) => {
        if (identity.product !== this.identity?.product || identity.version !== this.identity?.version)
          this.#shownByReplies = undefined;
        this.identity = identity;
        return identity;
      })
      .catch((error: unknown) => void (NOT_LISTENING.test(String(error)) && this.wentAway()))
      .finally(() => (this.#asking = undefined));
    if (isFirst) {
      const limit = new Promise((resolve) => setTimeout(resolve, MAX_WAIT_MS).unref());
      this.#briefWait = Promise.race([asking, limit]).then(() => (this.#briefWait = undefined));
    }
    this.#asking = asking;
    return asking;
  }

  stop(): void {
    this.#stopping.abort();
  }

  async #identify(): Promise<ServerIdentity> {
    const [about, list] = await Promise.all([this.#getJson('/version'), this.#getJson('/v1/models')]);
    const cards: ({ id?: unknown; owned_by?: unknown } | null)[] = Array.isArray(list?.data) ? list.data : [];
    const models = cards.map((card) => card?.id).filter((id) => typeof id === 'string');
    const version = typeof about?.version === 'string' ? about.version.slice(0, 40) : undefined;
    // With --api-key the list is refused, and so names no owner.
    const owner = String(cards[0]?.owned_by || 'vllm');
    const other = OTHER_PRODUCTS.get(owner);
    if (other) return { product: other, version, models };
    if (version !== undefined && owner.startsWith('vllm')) return { product: 'vLLM', version, models };
    // KServe runs vLLM's engine and serving classes behind routes of its own.
    const page = await this.#get('/metrics').catch(() => '');
    return { product: V1_SERIES.test(page) ? 'vLLM' : undefined, models };
  }

  async #get(path: string): Promise<string> {
    const url = new URL(this.#url.origin + this.#url.pathname.replace(/\/$/, '') + path);
    const { status, text } = await httpGet(url, { ...this.#options, ...LIMITS, signal: this.#stopping.signal });
    return status === 200 ? text : '';
  }

  async #getJson(path: string): Promise<Record<string, unknown> | null> {
    const text = await this.#get(path);
    try {
      return JSON.parse(text);
    } catch {
      return null;
    }
  }
}
