// How many tokens a prefill computes, and how long that takes: a cost model, and its fit to the prefills that we saw.
import { clamp, median, sum } from '../numbers.ts';
import type { Neighbour } from './evidence.ts';

export type SizedRequest = Pick<Neighbour, 'prompt' | 'inputTokens' | 'cachedTokens' | 'leg'>;

export interface PrefillSize {
  /** Computed, so not counting the cached ones. */
  tokens: number;
  cached: number;
}

/** The seconds that a prefill adds to its steps. */
export interface PrefillCost {
  /** For the linear layers, which cost the same for every token. */
  perToken: number;
  /** For attention, which costs this for each pair of a computed token and a token before it. */
  perTokenPair: number;
  /** Nearly all prefills whose tokens were counted took within this factor of the model. */
  tolerance: number;
}

/** Prefills that shared their steps with no others, and the time that they added to those steps. */
export interface PrefillSample {
  sizes: PrefillSize[];
  seconds: number;
  /** How far `seconds` can be off, because the other costs of those steps are only estimated. */
  noiseSeconds: number;
}

/** vLLM's count, or else an estimate from the length of the prompt's text. */
export function promptTokens({ inputTokens, prompt }: SizedRequest, tokensPerByte: number): number | undefined {
  if (inputTokens !== undefined || !prompt) return inputTokens;
  return Math.min(prompt.bytes * tokensPerByte, prompt.maxTokens ?? Number.POSITIVE_INFINITY);
}

/** The least and the most that the engine computed for a request. They differ where cache hits are not reported. */
export function prefillSizesOf(request: SizedRequest, tokensPerByte: number): [PrefillSize, PrefillSize] | undefined {
  const { prompt, inputTokens, cachedTokens, leg } = request;
  const tokens = promptTokens(request, tokensPerByte);
  if (tokens === undefined || (prompt?.opaque && inputTokens === undefined)) return undefined;
  const size = (cached: number): PrefillSize => ({ tokens: Math.max(1, tokens - cached), cached });
  // Under disaggregated prefill, the decode engine is sent the prompt's KV blocks and does not compute them.
  if (leg === 'decode' || leg === 'both') return [size(tokens), size(tokens)];
  const reuse = prompt?.reuse;
  const sharedShare = reuse && prompt.bytes > 0 ? (reuse.pending?.bytes ?? reuse.prefixHere) / prompt.bytes : 0;
  return [size(cachedTokens ?? tokens * sharedShare), size(cachedTokens ?? 0)];
}

const tokenPairsOf = ({ tokens, cached }: PrefillSize): number => tokens * (cached + tokens / 2);

export function prefillSeconds({ perToken, perTokenPair }: PrefillCost, size: PrefillSize): number {
  return perToken * size.tokens + perTokenPair * tokenPairsOf(size);
}

/** Text has from 3 to 5.5 bytes to a token, so a size that is estimated from bytes can be off by this factor. */
export const ESTIMATED_SIZE_TOLERANCE = 1.4;

/** The least that a request's prefill can take. Zero where we cannot say. */
export function leastPrefillSeconds(
  request: SizedRequest,
  learned: { prefillCost?: PrefillCost; tokensPerByte: number },
): number {
  const size = prefillSizesOf(request, learned.tokensPerByte)?.[0];
  return size && learned.prefillCost ? prefillSeconds(learned.prefillCost, size) / ESTIMATED_SIZE_TOLERANCE : 0;
}

/** Samples are kept by their power of two, so that a flood of short prompts does not push out the few long ones. */
const SAMPLES_PER_OCTAVE = 8;
/** Twice the number of terms. With fewer samples a line passes through nearly all, and its residuals mean nothing. */
const MIN_SAMPLES_FOR_RESIDUALS = 4;
/**
 * A layer of width d spends about 24 d² operations on a token, and 4 d on each token that it attends to. Attention thus
 * matches the rest at a context of about 6 d, and the narrowest models in use have a d of about 700.
 */
const MIN_BREAK_EVEN_CONTEXT_TOKENS = 4000;
/** Below this context, the stairs in a real kernel's time are larger than attention, and would pass for it. */
const MIN_ATTENTION_CONTEXT_TOKENS = 1000;
/** Event times are no more precise than 1% of a prefill, so a smaller residual is luck. */
const MIN_RELATIVE_RESIDUAL = 0.01;
/** A line of two terms has stopped moving by then. */
const REWEIGHTING_ROUNDS = 8;
/** With normal noise, three median residuals are two standard deviations, and hold 95% of the samples. */
const TOLERATED_MEDIAN_RESIDUALS = 3;
/** Beyond this multiple of the largest sample, the attention term would be a guess. */
const MAX_EXTRAPOLATION_RATIO = 4;
/** A prefill's time is less sure than a step's, so only a larger difference between two engines counts. */
const MIN_PREFILL_SLOWDOWN_RATIO = 2;
/** A sample of this weight is off by a quarter at most, so two of them cannot differ twofold by noise. */
const MIN_COMPARED_WEIGHT = 0.25;

/** One sample, as seconds for each token against the mean context of its tokens. The cost model is a line in these. */
interface Point {
  context: number;
  rate: number;
  weight: number;
}

export class PrefillCostFit {
  readonly #pointsByOctave = new Map<number, Point[]>();
  #cost: PrefillCost | undefined;
  #addedSinceFit = 0;
  #largestTokens = 0;

  get cost(): PrefillCost | undefined {
    return this.#cost;
  }

  add({ sizes, seconds, noiseSeconds }: PrefillSample): void {
    const tokens = sum(sizes.map((size) => size.tokens));
    if (tokens <= 0 || seconds <= 0) return;
    this.#largestTokens = Math.max(this.#largestTokens, tokens);
    const octave = Math.round(Math.log2(tokens));
    const kept = this.#pointsByOctave.get(octave) ?? [];
    // The weight is near 0 for a sample as short as its noise, and a quarter for one that is four times as long.
    const weight = (seconds / (seconds + 4 * noiseSeconds)) ** 2;
    const point = { context: sum(sizes.map(tokenPairsOf)) / tokens, rate: seconds / tokens, weight };
    this.#pointsByOctave.set(octave, [...kept.slice(1 - SAMPLES_PER_OCTAVE), point]);
    // A size that is still rare can move the fit, so it is fitted at once. More of a common size can wait.
    if (kept.length === SAMPLES_PER_OCTAVE && ++this.#addedSinceFit < SAMPLES_PER_OCTAVE) return;
    this.#addedSinceFit = 0;
    this.#cost = fit([...this.#pointsByOctave.values()].flat());
  }

  /** Whether the samples are large enough to say what a prompt of this size costs. */
  covers(tokens: number): boolean {
    return tokens <= MAX_EXTRAPOLATION_RATIO * this.#largestTokens;
  }

  /** How many times as long our prefills take as `other`'s of the same size, if they are clearly slower. */
  slowdownAgainst(other: PrefillCostFit): number | undefined {
    const { cost } = other;
    if (!cost) return undefined;
    const clear = (fit: PrefillCostFit, octave: number): Point[] =>
      fit.#pointsByOctave.get(octave)?.filter(({ weight }) => weight >= MIN_COMPARED_WEIGHT) ?? [];
    const shared = [...this.#pointsByOctave.keys()].filter((octave) => clear(other, octave).length > 1);
    const ratios = shared
      .flatMap((octave) => clear(this, octave))
      .map(({ context, rate }) => rate / (cost.perToken + cost.perTokenPair * context));
    const ratio = ratios.length > 1 ? median(ratios) : undefined;
    return ratio && ratio >= MIN_PREFILL_SLOWDOWN_RATIO ? ratio : undefined;
  }
}

/**
 * Fits by least absolute deviations, so that a sample with someone else's work in it does no harm. The slope comes from
 * iteratively reweighted least squares, and the height of the line from a median.
 */
function fit(points: readonly Point[]): PrefillCost {
  const flat = lineThrough(points, 0);
  if (points.length < MIN_SAMPLES_FOR_RESIDUALS) return { ...flat.cost, tolerance: ESTIMATED_SIZE_TOLERANCE };
  if (points.every(({ context }) => context < MIN_ATTENTION_CONTEXT_TOKENS)) return flat.cost;
  let [height, slope] = [flat.cost.perToken, 0];
  for (let round = 0; round < REWEIGHTING_ROUNDS; round++) {
    let [w, x, y, xx, xy] = [0, 0, 0, 0, 0];
    for (const { context, rate, weight } of points) {
      const fitted = height + slope * context;
      const each = weight / (fitted * rate * Math.max(MIN_RELATIVE_RESIDUAL, Math.abs(rate / fitted - 1)));
      w += each;
      x += each * context;
      y += each * rate;
      xx += each * context * context;
      xy += each * context * rate;
    }
    const steepest = y / (w * MIN_BREAK_EVEN_CONTEXT_TOKENS + x);
    slope = clamp((w * xy - x * y) / (w * xx - x * x) || 0, 0, steepest);
    height = (y - slope * x) / w;
  }
  const sloped = lineThrough(points, slope / height);
  // Noise among short prompts must not bend the line. So the second term has to lower the error by the factor that the
  // Bayesian information criterion asks of one more parameter, which for n absolute errors is n^(1/2n).
  return sloped.error < flat.error * points.length ** (-0.5 / points.length) ? sloped.cost : flat.cost;
}

/** `attentionShare` is `perTokenPair / perToken`: what one more token of context adds to the cost of a token. */
function lineThrough(points: readonly Point[], attentionShare: number): { cost: PrefillCost; error: number } {
  const heights = points.map(({ context, rate, weight }) => ({ value: rate / (1 + attentionShare * context), weight }));
  const perToken = weightedMedian(heights);
  // An outlier counts no more than a miss by the widest tolerance does.
  const residuals = heights.map(({ value, weight }) => ({
    value: clamp(Math.abs(Math.log(value / perToken)), MIN_RELATIVE_RESIDUAL, Math.log(ESTIMATED_SIZE_TOLERANCE)),
    weight,
  }));
  const tolerance = Math.min(
    Math.exp(TOLERATED_MEDIAN_RESIDUALS * weightedMedian(residuals)),
    ESTIMATED_SIZE_TOLERANCE,
  );
  return {
    cost: { perToken, perTokenPair: perToken * attentionShare, tolerance },
    error: sum(residuals.map(({ value, weight }) => value * weight)),
  };
}

function weightedMedian(items: { value: number; weight: number }[]): number {
  let half = sum(items.map(({ weight }) => weight)) / 2;
  for (const { value, weight } of items.sort((a, b) => a.value - b.value)) {
    half -= weight;
    if (half <= 0) return value;
  }
  return 0;
}
