import {
  formatFingerprints,
  keyOf,
  known,
  MAX_HASHED_BYTES,
  type RequestRecord,
  type RequestStart,
  recordOf,
  type SpanAttributes,
} from '@tokenwait/core';
import {
  asCount,
  asName,
  asNumber,
  JsonBody,
  type RequestStarted,
  type Route,
  type WireMessage,
} from '@tokenwait/wire';
import type { PipelineEvent } from '../events.ts';
import type { Replica } from '../replica.ts';
import { describeReply, withReply } from './describe-reply.ts';
import { grammarOf } from './grammar.ts';
import { outcomeOf } from './outcome.ts';
import { type Chunks, messageEndStates, type PrefixIndex } from './prefix-index.ts';
import type { PromptKey } from './prompt-key.ts';
import { countPrompts, promptTextOf, scopeOf } from './prompt-text.ts';
import { ReplyReader } from './reply-reader.ts';
import { describeBody, legOf, namesBothEngines } from './request-body.ts';

export interface DecodeContext {
  emit(event: PipelineEvent): void;
  replicaNamed(name: string): Replica | undefined;
  /** Runs `work` once the request's bytes have left, so that hashing its prompt does not delay them. */
  afterSending(work: () => void): void;
  prefixes: PrefixIndex;
  /** Absent where spans are to have no fingerprints. */
  fingerprintKey?: PromptKey;
}

type Message<Type> = Extract<WireMessage, { type: Type }>;

/** Turns what the wire saw of one request into events, which hold times and counts and none of its text. */
export class RequestDecoder {
  readonly key: string;
  readonly #context: DecodeContext;
  readonly #route: Route;
  readonly #request: RequestStart & Pick<RequestRecord, 'headersAt' | 'clientStall' | 'unobserved'>;
  readonly #attributes: SpanAttributes;
  #arrivingBody: JsonBody | undefined;
  /** Whole, and held until its prompt has been hashed. */
  #body: JsonBody | undefined;
  /** The prompt's hashes, until the engine has computed it. The retry of an abandoned request misses no cache. */
  #chunks: Chunks | undefined;
  #lastChunk: Chunks | undefined;
  #replica: Replica | undefined;
  /** By the client. */
  #namedRank: number | undefined;
  #prompts = 1;
  #attempts = 0;
  #status: number | undefined;
  #reply: ReplyReader | undefined;
  #stalledAt = 0;

  constructor(context: DecodeContext, started: RequestStarted, startedAt: number) {
    const { traceId, spanId, route, tenant, requestId } = started;
    this.key = keyOf({ traceId, spanId });
    this.#context = context;
    this.#route = route;
    const generates = route.dialect !== undefined;
    this.#request = { traceId, spanId, startedAt, generates, streamed: false, tenant: asName(tenant) };
    this.#attributes = known({
      'gen_ai.operation.name': route.operation,
      'gen_ai.provider.name': 'vllm',
      'http.route': route.path,
      'tokenwait.request_id': asName(requestId),
    });
  }

  read(message: WireMessage): void {
    if (message.type === 'response_data') this.#responseData(message);
    else if (message.type === 'request_data') {
      this.#arrivingBody ??= new JsonBody();
      this.#arrivingBody.push(message.bytes);
    } else if (message.type === 'request_body') this.#arrivingBody = message.body;
    else if (message.type === 'request_end') this.#requestEnd(message);
    else if (message.type === 'routed') this.#routed(message);
    else if (message.type === 'sent') this.#sent(message.at);
    else if (message.type === 'response_head') this.#responseHead(message);
    else if (message.type === 'unreadable') this.giveUp();
    else if (message.type === 'backpressure') this.#backpressure(message);
    else if (message.type === 'end') this.#end(message);
  }

  /** The reply cannot be read, or its reader's state is unknown. A missing number beats a wrong one. */
  giveUp(): void {
    this.#reply = undefined;
    this.#request.unobserved = true;
  }

  #requestEnd({ rank, priority }: Message<'request_end'>): void {
    const [body, request, { dialect }] = [this.#arrivingBody ?? new JsonBody(), this.#request, this.#route];
    this.#arrivingBody = undefined;
    const attributes = known(describeBody(body), this.#attributes);
    // vLLM prefers the header too. See `_base_request_id` in its serving classes.
    if (!attributes['tokenwait.request_id'])
      known({ 'tokenwait.request_id': asName(body.get('request_id')) }, attributes);
    request.model = attributes['gen_ai.request.model'];
    if (!dialect || body.start === undefined) return;
    this.#body = body;
    this.#prompts = dialect === 'completions' ? countPrompts(body) : 1;
    request.streamed = attributes['gen_ai.request.stream'] === true;
    request.sequences = (attributes['gen_ai.request.choice.count'] || 1) * this.#prompts;
    request.requestId = attributes['tokenwait.request_id'];
    request.rank = this.#namedRank = rank;
    request.grammar = grammarOf(body);
    request.priority = priority ?? asNumber(body.get('priority'));
    const { leg, prefillId } = legOf(body);
    request.leg = leg;
    if (prefillId) attributes['tokenwait.leg.prefill_id'] = prefillId;
  }

  #routed({ replica: name, rank }: Message<'routed'>): void {
    this.#request.rank = rank ?? this.#namedRank;
    this.#request.replica = name;
    if (this.#replica) this.#replica.openRequests--;
    this.#replica = this.#context.replicaNamed(name);
    if (this.#replica && this.#replica.openRequests++ === 0) this.#replica.onFirstRequest();
    if (this.#attempts++ > 0) this.#attributes['http.request.resend_count'] = this.#attempts - 1;
  }

  #sent(at: number): void {
    this.#request.sentAt = at;
    this.#request.adapter = this.#replica?.adapterOf(this.#request.model);
    this.#context.emit({ type: 'sent', key: this.key, at, request: { ...this.#request } });
    if (this.#body) this.#context.afterSending(() => this.#hashPrompt());
  }

  #backpressure({ at, stalled }: Message<'backpressure'>): void {
    if (stalled) this.#stalledAt = at;
    else this.#request.clientStall = (this.#request.clientStall ?? 0) + at - this.#stalledAt;
    this.#context.emit({ type: 'paused', key: this.key, paused: stalled });
  }

  #hashPrompt(): void {
    const [body, replica, request] = [this.#body, this.#replica, this.#request];
    this.#body = undefined;
    const { dialect } = this.#route;
    if (!body || !replica || !dialect) return;
    const promptText = promptTextOf(body, dialect);
    const { prefixes, fingerprintKey } = this.#context;
    const scope = JSON.stringify([request.tenant, request.model, ...scopeOf(body)]);
    const { chunks, states } = prefixes.chunk(body, promptText, scope);
    const reuse = prefixes.lookUp(chunks, replica.index);
    this.#chunks = chunks;
    request.prompt = {
      bytes: promptText.bytes,
      opaque: promptText.opaque || this.#prompts > 1 || undefined,
      maxTokens: asCount(body.get('truncate_prompt_tokens')),
      reuse,
    };
    this.#context.emit({ type: 'prompt', key: this.key, prompt: request.prompt });
    // Bytes do not say which tokens a prefix has, where there are media or the server cuts the prompt.
    if (!fingerprintKey || states.length === 0 || request.prompt.opaque || request.prompt.maxTokens) return;
    this.#attributes['tokenwait.prompt.fingerprints'] = formatFingerprints({
      keyId: fingerprintKey.id,
      promptBytes: promptText.bytes,
      knownBytes: reuse.prefixAnywhere,
      hashes: fingerprintKey.fingerprint(states),
      messageEnds:
        promptText.bytes < MAX_HASHED_BYTES ? fingerprintKey.fingerprint(messageEndStates(chunks)) : undefined,
    });
  }

  #rememberPrompt(at: number): void {
    if (this.#chunks && this.#replica)
      this.#lastChunk = this.#context.prefixes.remember(this.#chunks, this.#replica.index, at);
    this.#chunks = undefined;
  }

  /** Learns from vLLM's token counts, or stands in for those that a cut stream never got. */
  #countTokens(record: RequestRecord, { outputEvents }: ReplyReader, { outputTokens: counter }: Replica): void {
    const { prompt, inputTokens, outputTokens = 0, outcome } = record;
    if (this.#lastChunk && inputTokens && prompt && !prompt.opaque && prompt.bytes < MAX_HASHED_BYTES)
      this.#context.prefixes.counted(this.#lastChunk, inputTokens);
    if (outcome === 'ok') counter.learn(outputEvents, outputTokens);
    else if (outputTokens < outputEvents) this.#attributes['tokenwait.cut_tokens'] = counter.tokensIn(outputEvents);
  }

  #responseHead({ at, status, streamed }: Message<'response_head'>): void {
    const { dialect } = this.#route;
    this.#status = status;
    // Only the headers of a success mark the end of tokenizing: after an error, the engine never gets the request.
    if (status >= 300) return;
    this.#request.headersAt = at;
    if (this.#request.model !== undefined) this.#replica?.addModel(this.#request.model);
    if (!dialect) return;
    this.#request.streamed = streamed;
    this.#reply = new ReplyReader(dialect, streamed, this.#replica?.isVllm === true);
    if (streamed) this.#context.emit({ type: 'headers', key: this.key, at });
  }

  #responseData({ at, bytes, lateBy }: Message<'response_data'>): void {
    const { key } = this;
    const reply = this.#reply;
    const hadOutput = reply?.firstOutput !== undefined;
    const output = reply?.push(bytes, at);
    if (!reply || !output) return;
    this.#context.emit({ type: 'output', key, at, lateBy, tokens: output.tokens, textLength: output.textLength });
    this.#rememberPrompt(at);
    // Not at vLLM's opening event, which it also sends when the engine fails before any token.
    // Nor on a Responses stream, whose end can show that the first token came earlier.
    if (hadOutput || !reply.firstOutput || this.#route.dialect === 'responses') return;
    const { traceId, spanId, replica, startedAt, sentAt = startedAt } = this.#request;
    const ttft = (reply.marks.firstTokenAt ?? at) - startedAt;
    const labels = { replica, operation: this.#route.operation, model: this.#servedModel() };
    this.#context.emit({ type: 'first_token', key, traceId, spanId, ...labels, ingress: sentAt - startedAt, ttft });
  }

  #servedModel(): string | undefined {
    const { model } = this.#request;
    return model !== undefined && this.#status !== 404 && this.#replica?.serves(model) ? model : undefined;
  }

  #end({ at: endedAt, ending, lags }: Message<'end'>): void {
    const [request, reply, replica, status] = [this.#request, this.#reply, this.#replica, this.#status];
    const { streamed, sequences = 1, model } = request;
    this.#body = undefined;
    if (replica) replica.openRequests--;
    if (ending.kind === 'complete') reply?.finish();
    const { outcome, errorType } = outcomeOf({ ending, status, streamed, sequences, reply });
    if (outcome === 'ok') this.#rememberPrompt(endedAt);
    if (reply) replica?.answered(model, reply);
    const served = this.#servedModel();
    const sentStatus = status ?? ('status' in ending ? ending.status : undefined);

    const attributes = known(
      {
        'error.type': errorType,
        'http.response.status_code': sentStatus,
        'server.address': replica?.address.host,
        'server.port': replica?.address.port,
        'tokenwait.replica_config': replica?.settings,
        'tokenwait.observed': request.unobserved ? 'no' : undefined,
      },
      this.#attributes,
    );
    if (reply) known(describeReply(reply, streamed), attributes);
    const name = served === undefined ? this.#route.operation : `${this.#route.operation} ${served}`;
    // A 4xx leaves a server span's status unset: https://opentelemetry.io/docs/specs/semconv/http/http-spans/#status
    const failed = errorType !== undefined && !(sentStatus !== undefined && sentStatus >= 400 && sentStatus < 500);
    if (namesBothEngines(reply?.id) && !namesBothEngines(attributes['tokenwait.request_id'])) request.leg ??= 'both';
    if (replica?.otherEngine) request.otherEngine = replica.otherEngine;
    const bare = recordOf(request, { model: served, endedAt, outcome, lags });
    const record = reply ? withReply(bare, reply) : bare;
    if (reply && replica) this.#countTokens(record, reply, replica);
    this.#context.emit({ type: 'ended', key: this.key, record, description: { name, failed, attributes } });
  }
}
