// Which requests a filter keeps. The flags of `explain` and the menus of the page both come through here.
import { legsOf } from '../legs/pair.ts';
import type { RequestRow } from '../row.ts';
import { hasFailed } from './goodput.ts';
import { engineNameOf } from './groups.ts';

export const FILTERS = ['tenant', 'model', 'replica', 'cause'] as const;
export type FilterName = (typeof FILTERS)[number];
/** A request must have one of the values of each filter that has any. */
export type Filters = Partial<Record<FilterName, readonly string[]>>;

/** The same list where no filter is set. */
export function filtered<Rows extends readonly RequestRow[]>(rows: Rows, filters: Filters): Rows | RequestRow[] {
  const names = FILTERS.filter((name) => filters[name]?.length);
  const passes = (row: RequestRow): boolean =>
    names.every((name) => valuesOf(row, name).some((value) => filters[name]?.includes(value)));
  return names.length > 0 ? rows.filter(passes) : rows;
}

/** The values by which a filter finds a request. Each of its legs has a replica, and may have a rank within that. */
export function valuesOf(row: RequestRow, name: FilterName): string[] {
  const values =
    name === 'replica'
      ? legsOf(row).flatMap((leg) => [leg.replica, engineNameOf(leg)])
      : name === 'cause'
        ? causesOf(row)
        : [row[name]];
  return values.filter((value, index): value is string => Boolean(value) && values.indexOf(value) === index);
}

/** It has one for its wait and one for its decoding. `none` is the wait's, and a failure is `failed` however quick it was. */
function causesOf(row: RequestRow): (string | undefined)[] {
  const causes = [row.cause, row.decode?.cause === 'none' ? undefined : row.decode?.cause];
  return hasFailed(row) ? ['failed', ...causes.filter((cause) => cause !== 'none')] : causes;
}
