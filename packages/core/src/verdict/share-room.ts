/** A claim on the room of a run of slices, for between `least` and `most` seconds in all. */
export interface Claim {
  first: number;
  last: number;
  least: number;
  likely: number;
  most: number;
}

/** Claim `k` gets `byClaim[k] × bySlice[s]` seconds of each of its slices `s`. */
export interface Shares {
  byClaim: Float64Array;
  bySlice: Float64Array;
  /** Of each slice's room, what no claim got. */
  unclaimed: Float64Array;
}

const ROUNDS = 24;
/** The weight of "nobody", which takes what no claim can. */
const NOBODY = 0.01;

/**
 * Shares out the slices' room so that each slice is used up and each claim is met, by scaling slices and claims in
 * turn (iterative proportional fitting). That covers prefills that run in order and prefills that interleave. A round
 * is one pass over each list. At the end, the claims of a slice may grow by up to `stretch` to fill it.
 */
export function shareRoom(rooms: readonly number[], claims: readonly Claim[], stretch: number): Shares {
  const roomIn = rangeSums(rooms);
  const priors = claims.map((claim) => Math.min(1, claim.likely / roomIn(claim) || 0));
  const byClaim = new Float64Array(priors);
  const bySlice = new Float64Array(rooms.length);
  const weights = new Float64Array(rooms.length + 1);
  const offers = new Float64Array(rooms.length + 1);

  const weighSlices = (): void => {
    weights.fill(0);
    claims.forEach(({ first, last }, index) => {
      if (first > last) return;
      (weights[first] as number) += byClaim[index] as number;
      (weights[last + 1] as number) -= byClaim[index] as number;
    });
    for (let index = 1; index < weights.length; index++) (weights[index] as number) += weights[index - 1] as number;
  };

  for (let round = 0, moved = true; moved && round < ROUNDS; round++) {
    moved = false;
    weighSlices();
    rooms.forEach((room, index) => {
      bySlice[index] = room / (Math.max(0, weights[index] as number) + NOBODY);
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
  const unclaimed = new Float64Array(rooms.length);
  rooms.forEach((room, index) => {
    const weight = weights[index] as number;
    const claimed = weight > 1e-9 ? Math.min(room, weight * (bySlice[index] as number) * stretch) : 0;
    bySlice[index] = claimed > 0 ? claimed / weight : 0;
    unclaimed[index] = room - claimed;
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
