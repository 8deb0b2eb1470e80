/** A target in absolute form loses its host: no request chooses the upstream. */
export function withoutHost(target: string): string {
  return target.replace(/^https?:\/\/[^/?]*\/?/i, '/');
}

/**
 * Whether every server reads this path as it is written. Servers differ on dot segments, doubled slashes, backslashes,
 * `;` and percent-encoding, so we refuse those rather than guess what the upstream would make of them.
 */
export function isPlainPath(path: string): boolean {
  return /^\/[\w\-.~:@/]*$/.test(path) && !/\/\/|\/\.+(\/|$)/.test(path);
}

/** `prefixes` have no slash at the end, and match whole segments: `/v1` allows `/v1/models`, but not `/v1beta`. */
export function isAllowed(target: string, prefixes: readonly string[] = []): boolean {
  if (prefixes.length === 0) return true;
  const [path = ''] = target.split('?', 1);
  return isPlainPath(path) && prefixes.some((prefix) => path === prefix || path.startsWith(`${prefix}/`));
}
