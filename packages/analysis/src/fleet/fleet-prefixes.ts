// A sidecar sees one replica, so it takes a prefix that another replica had served for a new, long prompt. With the
// fingerprints of all the sidecars we can tell, and the stored verdicts are changed to say so.
import { type OtherReplicaMiss, parseFingerprints, plural, type RequestRow, revisionFor, sum } from '@tokenwait/core';
import { type PrefixMatch, prefixMatches } from './prefix-matches.ts';

const MAX_NAMED_KEYS = 3;

/** Has `revise` change the rows whose prefix another replica had served. Returns what keeps us from finding them all. */
export function findFleetMisses(
  all: readonly RequestRow[],
  revise: (row: RequestRow, changes: Partial<RequestRow>) => void,
): string[] {
  const replicasByKey = new Map<string, Set<string>>();
  const rows = all.filter(({ fingerprints, replica, leg }) => {
    // Under disaggregated prefill, the decode engine does not compute the prompt.
    const keyId = leg === 'decode' ? undefined : parseFingerprints(fingerprints)?.keyId;
    if (keyId === undefined || replica === undefined) return false;
    return replicasByKey.set(keyId, (replicasByKey.get(keyId) ?? new Set<string>()).add(replica));
  });
  const groups = [...replicasByKey.values()].map((replicas) => [...replicas].sort());
  const isShared = groups.some((replicas) => replicas.length > 1);
  for (const match of isShared ? prefixMatches(rows) : []) {
    const miss = missOf(match);
    if (miss) revise(match.row, revisionFor(match.row, miss));
  }
  const sampled = isShared && rows.some(({ weight = 1 }) => weight > 1);
  return [
    ...keyWarning(groups),
    ...(sampled ? ['A prefix that another sidecar had served is found only where that span was kept.'] : []),
  ];
}

/** Unless one key covers every replica. A lone proxy that has restarted has two keys, and nothing is amiss. */
function keyWarning(groups: string[][]): string[] {
  const replicas = new Set(groups.flat()).size;
  if (replicas < 2 || groups.some((group) => group.length === replicas)) return [];
  const nameOf = ([first, ...others]: string[]): string =>
    others.length > 0 ? `${first} and ${plural(others.length, 'other')}` : `${first}`;
  const names = [...new Set(groups.sort((a, b) => b.length - a.length).map(nameOf))];
  const examples = names.slice(0, MAX_NAMED_KEYS).join('; ') + (names.length > MAX_NAMED_KEYS ? '; …' : '');
  return [
    `The replicas' fingerprints have different keys (${examples}), so a prefix that another replica had served may pass for a long prompt. Give every sidecar the same TOKENWAIT_FLEET_KEY.`,
  ];
}

/** The tokens that the request computed although another replica had, beyond those that its sidecar has accounted for. */
function missOf({ row, fingerprints, earlier, bytes, isWhole }: PrefixMatch): OtherReplicaMiss | undefined {
  const { inputTokens, cachedTokens, recomputed = {} } = row;
  if (inputTokens === undefined) return undefined;
  // Bytes give only an estimate of tokens, but vLLM has counted those of a whole prompt.
  const served = (isWhole ? earlier.inputTokens : undefined) ?? (inputTokens * bytes) / fingerprints.promptBytes;
  // Text that had changed its place is no part of the prefix.
  const { changed = 0, ...ofPrefix } = recomputed;
  const accounted =
    cachedTokens === undefined
      ? (served * fingerprints.knownBytes) / bytes
      : cachedTokens + sum(Object.values(ofPrefix));
  const tokens = Math.round(Math.min(served, inputTokens - changed) - accounted);
  const newTokens = Math.max(0, inputTokens - changed - served);
  return tokens > 0 ? { replica: `${earlier.replica}`, tokens, newTokens } : undefined;
}
