// Divides the excess time of slices among the prefills that can have run in them.

/** A prefill's claim on a run of slices, for between `least` and `most` seconds in all. */
export interface Claim {
  first: number;
  last: number;
  least: number;
  likely: number;
  most: number;
  /** Below 1, it gives way to the other claims on its slices. */
  weight?: number;
}

/** Claim `k` gets `byClaim[k] × bySlice[s]` seconds of each of its slices `s`. */
export interface Shares {
  byClaim: Float64Array;
  bySlice: Float64Array;
  /** Of each slice's excess time, what no claim got. */
  unclaimed: Float64Array;
}

/** This bounds the time of a verdict. Most fits stop moving sooner. */
const MAX_ROUNDS = 24;
/** The weight of a claim by nobody in every slice. It is small, so it gets only what the real claims cannot take. */
const NOBODY_WEIGHT = 0.01;

/**
 * Scales slices and claims in turn (iterative proportional fitting), until each slice is used up and each claim is
 * met. That covers prefills that run in order and prefills that interleave. A round
 * is one pass over each list. At the end, the claims of a slice may grow by the factor `maxOverrun` to fill it.
 */
export function apportionPrefillTime(
  excesses: readonly number[],
  claims: readonly Claim[],
  maxOverrun: number,
): Shares {
  const excessIn = rangeSums(excesses);
  const priors = claims.map((claim) => (claim.weight ?? 1) * Math.min(1, claim.likely / excessIn(claim) || 0));
  const byClaim = new Float64Array(priors);
  const bySlice = new Float64Array(excesses.length);
  const weights = new Float64Array(excesses.length + 1);
  const offers = new Float64Array(excesses.length + 1);

  // Each claim is added where it starts and taken off after it ends, so a running sum gives each slice's total.
  const weighSlices = (): void => {
    weights.fill(0);
    claims.forEach(({ first, last }, index) => {
      if (first > last) return;
      (weights[first] as number) += byClaim[index] as number;
      (weights[last + 1] as number) -= byClaim[index] as number;
    });
    for (let index = 1; index < weights.length; index++) (weights[index] as number) += weights[index - 1] as number;
  };

  for (let round = 0, moved = true; moved && round < MAX_ROUNDS; round++) {
    moved = false;
    weighSlices();
    excesses.forEach((excess, index) => {
      bySlice[index] = excess / (Math.max(0, weights[index] as number) + NOBODY_WEIGHT);
    });
    const offered = rangeSums(bySlice, offers);
    claims.forEach((claim, index) => {
      const offer = offered(claim);
      // The cap keeps a claim that cannot be met from swamping the sums.
      const wanted = Math.min(Math.max(priors[index] as number, claim.least / offer), claim.most / offer, 1e4);
      const share = offer > 0 ? wanted : 0;
      moved ||= share !== byClaim[index];
      byClaim[index] = share;
    });
  }

  weighSlices();
  const unclaimed = new Float64Array(excesses.length);
  excesses.forEach((excess, index) => {
    const weight = weights[index] as number;
    const claimed = weight > 1e-9 ? Math.min(excess, weight * (bySlice[index] as number) * maxOverrun) : 0;
    bySlice[index] = claimed > 0 ? claimed / weight : 0;
    unclaimed[index] = excess - claimed;
  });
  return { byClaim, bySlice, unclaimed };
}

/** Sums over any run of `values`, each in constant time. */
export function rangeSums(
  values: ArrayLike<number>,
  totals = new Float64Array(values.length + 1),
): (range: { first: number; last: number }) => number {
  for (let index = 0; index < values.length; index++) {
    totals[index + 1] = (totals[index] as number) + (values[index] as number);
  }
  return ({ first, last }) => (first > last ? 0 : (totals[last + 1] as number) - (totals[first] as number));
}
