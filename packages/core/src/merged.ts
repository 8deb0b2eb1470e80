/**
 * `{ ...base, ...more }` for code that runs for each request. Where a literal starts with a spread and then adds a key,
 * Node 20 gives every result a hidden class of its own: garbage for the old generation, and slow for all that read it.
 */
export function merged<Base extends object, const More extends object>(base: Base, more: More): Base & More {
  return Object.assign({}, base, more);
}
