// Notices that the upstream is no engine, but a router for disaggregated prefill. Such a router sends the request to the
// decode engine only once the prefill engine has answered, so the whole prefill passes before the reply's headers, where
// it looks like time in the API server. What gives it away is a long new prompt that the engine never computed.
import { headersCameLate, secondsPerToken } from '../phases.ts';
import type { Prompt, RequestRecord } from '../record.ts';
import type { SchedulerSample } from '../samples.ts';
import type { EngineProfile } from './learned.ts';
import type { TrackedRequest } from './requests.ts';

interface WatchedEngine {
  profile: Pick<EngineProfile, 'tokensPerByte'>;
  gauges: { samples: { last?: SchedulerSample } };
}

/** A step costs about as much as 256 prompt tokens, so an engine that got through twice as many did not compute them. */
const MAX_TOKENS_PER_STEP = 512;
/** Tokenizing takes a few microseconds for each token, and few engines compute a token in less than this. */
const MAX_TOKENIZE_SECONDS_PER_TOKEN = 10e-6;

export class RouterWatch {
  readonly #engine: WatchedEngine;
  #isRouter = false;

  constructor(engine: WatchedEngine) {
    this.#engine = engine;
  }

  /** Those who waited behind a long prompt may end before it does, so its first token must already tell. */
  firstToken({ prompt, sentAt, arrivedAt }: TrackedRequest, at: number, stepSeconds: number | undefined): void {
    if (arrivedAt !== undefined && !headersCameLate(arrivedAt, at))
      this.#observe(prompt, arrivedAt - sentAt, at - arrivedAt, stepSeconds);
  }

  /** vLLM's timings tell it without headers, and with a slow transfer, which they count as time in the queue. */
  completed(record: RequestRecord): void {
    const { leg, prompt, sentAt, firstTokenAt, timing } = record;
    if (leg) this.#isRouter = leg === 'both';
    else if (timing && timing.source !== 'estimated' && sentAt !== undefined && firstTokenAt !== undefined) {
      const beforeEngineSeconds = firstTokenAt - sentAt - timing.queue - timing.prefill;
      this.#observe(prompt, beforeEngineSeconds, timing.prefill, secondsPerToken(record));
    }
  }

  withLeg(record: RequestRecord): RequestRecord {
    return this.#isRouter && record.generates && !record.leg ? { ...record, leg: 'both' } : record;
  }

  #observe(prompt: Prompt | undefined, beforeEngineSeconds: number, inEngineSeconds: number, stepSeconds = 0): void {
    // Media and a prompt that the server cuts do take the API server long, and text that we have seen may be cached.
    if (!prompt?.reuse || prompt.opaque || prompt.maxTokens !== undefined) return;
    const { profile, gauges } = this.#engine;
    const newTokens = (prompt.bytes - prompt.reuse.seen) * profile.tokensPerByte;
    if (newTokens < MAX_TOKENS_PER_STEP) return;
    // A router has none of vLLM's gauges, or else passes on the decode engine's, which count the tokens that it loaded.
    const loadsNothing = gauges.samples.last !== undefined && !gauges.samples.last.loadedTokensTotal;
    const notComputedHere = inEngineSeconds < (stepSeconds * newTokens) / MAX_TOKENS_PER_STEP;
    const tokenizeSeconds = prompt.bytes * profile.tokensPerByte * MAX_TOKENIZE_SECONDS_PER_TOKEN;
    if (loadsNothing || beforeEngineSeconds < newTokens * MAX_TOKENIZE_SECONDS_PER_TOKEN) this.#isRouter = false;
    else if (notComputedHere && beforeEngineSeconds > Math.max(inEngineSeconds, tokenizeSeconds)) this.#isRouter = true;
  }
}
