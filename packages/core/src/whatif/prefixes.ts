// Which prompts begin alike, and for how many tokens. Fingerprints say which. Their offsets are coarse and in bytes, so
// where vLLM counted a cache hit, its count says how far.
import { FINGERPRINT_BYTES, fingerprintOffsets, parseFingerprints } from '../fingerprints.ts';
import { median } from '../numbers.ts';
import type { RequestRow } from '../row.ts';
import type { SharedPrefix } from '../simulator/kv-cache.ts';
import type { Job } from '../simulator/scheduler.ts';
import { groupBy } from '../summary/weighted.ts';

/** Prompts form a tree. Each has a branch of its own, which leaves an earlier prompt's after `sharedTokens`. */
interface Branch {
  row: RequestRow;
  tokens: number;
  parent?: Branch;
  sharedTokens: number;
  /** Its longest fingerprint that an earlier prompt had. */
  match?: string;
  /** Where later branches leave it, in ascending order once all are known. */
  forks: SharedPrefix[];
}

/** Bytes to a token vary within a prompt. A hit that is further below what the bytes suggest had been evicted in part. */
const MIN_WHOLE_HIT_SHARE = 0.85;

/** For rows in order of arrival, each with its size. */
export function prefixesOf(
  requests: readonly (Job & { row: RequestRow })[],
  blockTokens: number,
): Pick<Job, 'prefixes' | 'warmTokens'>[] {
  const firstWith = new Map<string, Branch>();
  const branches = requests.map(({ row, promptTokens, outputTokens }) => {
    const branch: Branch = { row, tokens: promptTokens + outputTokens, sharedTokens: 0, forks: [] };
    for (const [hash, share] of hashesOf(row)) {
      const parent = firstWith.get(hash);
      if (parent) Object.assign(branch, { parent, match: hash, sharedTokens: share * promptTokens });
      else firstWith.set(hash, branch);
    }
    return branch;
  });

  for (const alike of groupBy(branches, ({ match }) => match).values()) {
    const hitOf = ({ row: { cachedTokens = 0 }, sharedTokens }: Branch): number[] =>
      cachedTokens >= MIN_WHOLE_HIT_SHARE * sharedTokens - blockTokens && cachedTokens > 0 ? [cachedTokens] : [];
    const usualHit = median(alike.flatMap(hitOf));
    for (const branch of alike) {
      const tokens = Math.min(hitOf(branch)[0] ?? usualHit ?? branch.sharedTokens, branch.tokens);
      // It can reach into the parent's output, as the next turn of a conversation does.
      branch.sharedTokens = blockTokens * Math.floor(Math.min(tokens, branch.parent?.tokens ?? 0) / blockTokens);
    }
  }

  let keys = 0;
  for (const branch of branches) {
    while (branch.parent && branch.sharedTokens <= branch.parent.sharedTokens) branch.parent = branch.parent.parent;
    const forks = branch.parent?.forks;
    if (forks?.every(({ endToken }) => endToken !== branch.sharedTokens))
      forks.push({ key: keys++, endToken: branch.sharedTokens });
  }
  const paths = new Map<Branch | undefined, SharedPrefix[]>();
  return branches.map((branch) => {
    const { row, parent, sharedTokens, forks } = branch;
    const inherited = paths.get(parent)?.filter(({ endToken }) => endToken <= sharedTokens) ?? [];
    const prefixes = [...inherited, ...forks.sort((a, b) => a.endToken - b.endToken)];
    paths.set(branch, prefixes);
    const { cachedTokens = 0 } = row;
    if (cachedTokens <= sharedTokens) return { prefixes };
    // The prompt that it hit is not among these, so the hit stands. Hits of one length are taken to share their blocks.
    const alike = [{ key: `${cachedTokens} tokens`, endToken: cachedTokens }];
    return { prefixes: row.fingerprints ? prefixes : alike, warmTokens: cachedTokens };
  });
}

/** Each of a prompt's fingerprints, with the share of the prompt that it covers, the shortest first. */
function hashesOf(row: RequestRow): [hash: string, share: number][] {
  const { hashes = '', promptBytes = 0 } = parseFingerprints(row.fingerprints ?? '') ?? {};
  const whole = hashes.length % 4 === 1 ? '' : hashes;
  const bytes = atob(whole.replaceAll('-', '+').replaceAll('_', '/'));
  return fingerprintOffsets(promptBytes)
    .slice(0, bytes.length / FINGERPRINT_BYTES)
    .map((offset, index) => [
      offset + bytes.slice(index * FINGERPRINT_BYTES, (index + 1) * FINGERPRINT_BYTES),
      offset / promptBytes,
    ]);
}
