// The plays on which `whatif` is checked, and the pairs of them that make a cell: a recording, a change and its result.

const TRAFFICS = ['mixed', 'azure', 'agents'];
/** `pace` is the factor on the traffic that keeps the card about 70% busy. */
const CARDS = { l40s: { seed: 16, pace: 1 }, 'a100-kernels': { seed: 17, pace: 1.75 } };
const LOADS = { below: 1, above: 2 };

/** The value that each name is given, below saturation and above. Routing is changed with two replicas. */
const CHANGES = {
  seqs: { below: { 'max-num-seqs': 10 }, above: { 'max-num-seqs': 128 } },
  budget: { below: { 'max-num-batched-tokens': 512 }, above: { 'max-num-batched-tokens': 8192 } },
  threshold: { below: { 'long-prefill-token-threshold': 512 }, above: { 'long-prefill-token-threshold': 256 } },
  kv: { below: { 'kv-cache-tokens': 98_304 }, above: { 'kv-cache-tokens': 34_816 } },
  replicas: { below: { replicas: 2 }, above: { replicas: 2 } },
  least: { below: { replicas: 2, routing: 'least-requests' }, above: { replicas: 2, routing: 'least-requests' } },
  prefix: { below: { replicas: 2, routing: 'prefix' }, above: { replicas: 2, routing: 'prefix' } },
  again: { below: {}, above: {} },
};

/** A covering design, for when there is no time for the full grid. */
const COVERING = {
  'mixed l40s': { below: 'threshold', above: 'threshold budget again kv' },
  'azure a100-kernels': { below: 'seqs budget', above: 'threshold seqs again' },
  'agents l40s': { below: 'kv', above: 'threshold replicas prefix' },
  'mixed a100-kernels': { below: 'budget threshold', above: 'seqs replicas least' },
  'agents a100-kernels': { below: 'kv seqs replicas prefix', above: 'again budget' },
  'azure l40s': { below: 'threshold again', above: 'kv seqs' },
};

export function playsOf(full) {
  const all = Object.keys(CHANGES).join(' ');
  const groups = full ? TRAFFICS.flatMap((traffic) => Object.keys(CARDS).map((card) => `${traffic} ${card}`)) : [];
  return (full ? groups : Object.keys(COVERING)).flatMap((group) => {
    const [scenario, card] = group.split(' ');
    return Object.entries(LOADS).flatMap(([load, factor]) =>
      ['base', ...(full ? all : COVERING[group][load]).split(' ')].map((change) => ({
        name: `${scenario}_${card}_${load}_${change}`,
        scenario,
        seed: CARDS[card].seed,
        set: { card, traffic: CARDS[card].pace * factor, ...CHANGES[change]?.[load] },
      })),
    );
  });
}

/** Each cell is the play that was recorded, the change, and the play that shows its result. */
export function cellsOf(plays) {
  const byName = new Map(plays.map((play) => [play.name, play]));
  return plays.flatMap((after) => {
    const [scenario, card, load, change] = after.name.split('_');
    const routed = 'routing' in after.set;
    const otherLoad = load === 'below' ? 'above' : 'below';
    const source = change === 'base' ? [otherLoad, 'base'] : [load, routed ? 'replicas' : 'base'];
    const before = byName.get([scenario, card, ...source].join('_'));
    const set = routed ? { routing: after.set.routing } : (CHANGES[change]?.[load] ?? {});
    const traffic = change === 'base' && { traffic: after.set.traffic / before.set.traffic };
    return { before, after, set: traffic || set };
  });
}
