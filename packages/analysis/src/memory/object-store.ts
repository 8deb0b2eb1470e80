// Stores plain JSON objects as bytes outside the JavaScript heap, and reads single properties of them back.

/** How a value is stored. Only `double` takes 8 bytes. The last four hold an index or an address, in 4. */
type Kind = 'double' | 'integer' | 'shared' | 'text' | 'json' | 'object';
/** Objects with the same keys and kinds share one of these. An object's bytes are its layout's index, and then its values. */
type Layout = Map<string, { kind: Kind; offset: number }>;

const SLAB_BYTES = 2 ** 20;
const WORD_BYTES = 4;
/** Each key's first values are stored once and shared. That covers models, replicas and remedies, and costs ids little. */
const MAX_SHARED_FOR_KEY = 4096;

export class ObjectStore {
  readonly #slabs: Buffer[] = [];
  #used = SLAB_BYTES;
  readonly #layouts: Layout[] = [];
  readonly #layoutIndexes = new Map<string, number>();
  readonly #shared: unknown[] = [];
  readonly #sharedIndexes = new Map<string, Map<unknown, number>>();

  /** Returns the address. Properties that are `undefined` are left out, unless they are to hide a stored value. */
  write(object: object, keepUndefined = false): number {
    const fields: [key: string, kind: Kind, value: number][] = [];
    let [signature, bytes] = ['', WORD_BYTES];
    for (const [key, value] of Object.entries(object)) {
      if (value === undefined && !keepUndefined) continue;
      const field = this.#encode(key, value);
      fields.push(field);
      signature += `${key} ${field[1]},`;
      bytes += sizeOf(field[1]);
    }
    const address = this.#allocate(bytes);
    const slab = this.#slabAt(address);
    let at = slab.writeInt32LE(
      this.#layoutIndexes.get(signature) ?? this.#addLayout(signature, fields),
      address % SLAB_BYTES,
    );
    for (const [, kind, value] of fields)
      at = kind === 'double' ? slab.writeDoubleLE(value, at) : slab.writeInt32LE(value, at);
    return address;
  }

  layoutAt(address: number): Layout {
    return this.#layouts[this.#slabAt(address).readInt32LE(address % SLAB_BYTES)] as Layout;
  }

  read(address: number, key: string): unknown {
    const field = this.layoutAt(address).get(key);
    if (!field) return undefined;
    const [slab, at] = [this.#slabAt(address), (address % SLAB_BYTES) + field.offset];
    if (field.kind === 'double') return slab.readDoubleLE(at);
    const word = slab.readInt32LE(at);
    if (field.kind === 'integer') return word;
    if (field.kind === 'shared') return this.#shared[word];
    if (field.kind === 'object') return this.objectAt(word);
    return field.kind === 'text' ? this.#textAt(word) : JSON.parse(this.#textAt(word));
  }

  /** A copy. It is frozen, since a change to it would be lost without a sign. */
  objectAt(address: number): object {
    const object: Record<string, unknown> = {};
    for (const key of this.layoutAt(address).keys()) object[key] = this.read(address, key);
    return Object.freeze(object);
  }

  #encode(key: string, value: unknown): [string, Kind, number] {
    if (typeof value === 'number') return [key, Object.is(value, value | 0) ? 'integer' : 'double', value];
    if (Array.isArray(value) || value === null) return [key, 'json', this.#writeText(JSON.stringify(value))];
    if (typeof value === 'object') return [key, 'object', this.write(value)];
    const indexes = this.#sharedIndexes.get(key) ?? new Map<unknown, number>();
    if (!indexes.has(value)) {
      if (typeof value === 'string' && indexes.size >= MAX_SHARED_FOR_KEY) return [key, 'text', this.#writeText(value)];
      this.#sharedIndexes.set(key, indexes.set(value, this.#shared.push(value) - 1));
    }
    return [key, 'shared', indexes.get(value) as number];
  }

  #addLayout(signature: string, fields: [string, Kind, number][]): number {
    const layout: Layout = new Map();
    let offset = WORD_BYTES;
    for (const [key, kind] of fields) {
      layout.set(key, { kind, offset });
      offset += sizeOf(kind);
    }
    this.#layoutIndexes.set(signature, this.#layouts.length);
    return this.#layouts.push(layout) - 1;
  }

  #writeText(text: string): number {
    const bytes = Buffer.byteLength(text);
    const address = this.#allocate(WORD_BYTES + bytes);
    const slab = this.#slabAt(address);
    slab.write(text, slab.writeInt32LE(bytes, address % SLAB_BYTES));
    return address;
  }

  #textAt(address: number): string {
    const [slab, at] = [this.#slabAt(address), address % SLAB_BYTES];
    return slab.toString('utf8', at + WORD_BYTES, at + WORD_BYTES + slab.readInt32LE(at));
  }

  #allocate(bytes: number): number {
    if (this.#used + bytes > SLAB_BYTES) {
      this.#slabs.push(Buffer.alloc(Math.max(SLAB_BYTES, bytes)));
      this.#used = 0;
    }
    this.#used += bytes;
    return (this.#slabs.length - 1) * SLAB_BYTES + this.#used - bytes;
  }

  #slabAt(address: number): Buffer {
    return this.#slabs[Math.floor(address / SLAB_BYTES)] as Buffer;
  }
}

const sizeOf = (kind: Kind): number => (kind === 'double' ? 8 : WORD_BYTES);
