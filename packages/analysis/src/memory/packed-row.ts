// Keeps a row as bytes outside the JavaScript heap. As plain objects, a million take over a gigabyte, since V8 boxes each
// fraction and each id, and then lets garbage pile up in proportion. A packed row is a small object whose properties are
// getters. They are its own and enumerable, so spreading and `JSON.stringify` work as on a plain row.
import type { RequestRow } from '@tokenwait/core';

import type { ObjectStore } from './object-store.ts';

/** V8 gives objects one shape only if they have the very same getters, so each key's are made once. */
const accessors = new Map<string, PropertyDescriptor>();

export class PackedRow {
  readonly #store: ObjectStore;
  readonly #address: number;
  /** The address of the properties that have been changed since. */
  #changes: number | undefined;

  private constructor(store: ObjectStore, row: RequestRow) {
    this.#store = store;
    this.#address = store.write(row);
    PackedRow.#defineKeys(this, this.#address);
  }

  static of(store: ObjectStore, row: RequestRow): RequestRow {
    return new PackedRow(store, row) as unknown as RequestRow;
  }

  /** Like `Object.assign`, which would store the changes anew for each property. */
  static assign(row: object, changes: Partial<RequestRow>): void {
    if (!(#store in row)) return void Object.assign(row, changes);
    const earlier = row.#changes === undefined ? {} : row.#store.objectAt(row.#changes);
    row.#changes = row.#store.write({ ...earlier, ...changes }, true);
    PackedRow.#defineKeys(row, row.#changes);
  }

  static #defineKeys(row: PackedRow, address: number): void {
    for (const key of row.#store.layoutAt(address).keys())
      if (!Object.hasOwn(row, key)) Object.defineProperty(row, key, accessors.get(key) ?? PackedRow.#accessorOf(key));
  }

  static #accessorOf(key: string): PropertyDescriptor {
    const accessor = {
      enumerable: true,
      get(this: PackedRow): unknown {
        const [store, changes] = [this.#store, this.#changes];
        return store.read(changes !== undefined && store.layoutAt(changes).has(key) ? changes : this.#address, key);
      },
      set(this: PackedRow, value: unknown): void {
        PackedRow.assign(this, { [key]: value });
      },
    };
    accessors.set(key, accessor);
    return accessor;
  }
}
