/** Uniform in [0, 1). A seed always gives the same series, so that the same data get the same answer. */
export function xorshift(seed = 0x2545f491): () => number {
  let state = seed;
  return () => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return (state >>> 0) / 2 ** 32;
  };
}

/** A standard normal value, by the Box-Muller transform. */
function normal(random: () => number): number {
  return Math.sqrt(-2 * Math.log(1 - random())) * Math.cos(2 * Math.PI * random());
}

/**
 * An even `count` of lists of `length` normal deviates, of which every second mirrors the one before (antithetic
 * variates). A few independent draws lean to one side, and with a fixed seed they would lean the same way for everybody.
 */
export function mirroredNormals(count: number, length: number): number[][] {
  const random = xorshift();
  const drawn = Array.from({ length: count / 2 }, () => Array.from({ length }, () => normal(random)));
  return drawn.flatMap((deviates) => [deviates, deviates.map((deviate) => -deviate)]);
}
