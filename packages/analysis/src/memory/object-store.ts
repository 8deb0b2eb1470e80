// Stores plain JSON objects as bytes outside the JavaScript heap, and reads single properties of them back.

/** How a value is stored, and in how many bytes. `shared` is an index, and the last four are addresses. */
const BYTES = { double: 8, count: 2, shared: 2, text: 4, id: 4, json: 4, object: 4 };
type Kind = keyof typeof BYTES;
/** Objects with the same keys and kinds share one of these. An object's bytes are its layout's index, and then its values. */
type Layout = Map<string, { kind: Kind; offset: number }>;

const SLAB_BYTES = 2 ** 20;
const WORD_BYTES = 4;
/** Each key's first values are stored once and shared. That covers models, replicas and remedies, and costs ids little. */
const MAX_SHARED_FOR_KEY = 4096;
/** Of all keys. An index has two bytes, and the rest are left for booleans. */
const MAX_SHARED = 60_000;
/** What two bytes hold. */
const MAX_COUNT = 0xffff;
/** Ids and fingerprints are over half of a row. Taken for base64url, they need 6 bits a character. */
const ID = /^[\w.-]+$/;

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
      bytes += BYTES[field[1]];
    }
    const address = this.#allocate(bytes);
    const slab = this.#slabAt(address);
    let at = slab.writeInt32LE(
      this.#layoutIndexes.get(signature) ?? this.#addLayout(signature, fields),
      address % SLAB_BYTES,
    );
    for (const [, kind, value] of fields)
      at = kind === 'double' ? slab.writeDoubleLE(value, at) : slab.writeUIntLE(value, at, BYTES[kind]);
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
    const word = slab.readUIntLE(at, BYTES[field.kind]);
    if (field.kind === 'count') return word;
    if (field.kind === 'shared') return this.#shared[word];
    if (field.kind === 'object') return this.objectAt(word);
    if (field.kind === 'id') return idOf(this.#textAt(word, 'base64url'));
    return field.kind === 'text' ? this.#textAt(word) : JSON.parse(this.#textAt(word));
  }

  /** A copy. It is frozen, since a change to it would be lost without a sign. */
  objectAt(address: number): object {
    const object: Record<string, unknown> = {};
    for (const key of this.layoutAt(address).keys()) object[key] = this.read(address, key);
    return Object.freeze(object);
  }

  #encode(key: string, value: unknown): [string, Kind, number] {
    if (typeof value === 'number') return [key, Object.is(value, value & MAX_COUNT) ? 'count' : 'double', value];
    if (Array.isArray(value) || value === null) return [key, 'json', this.#writeText(JSON.stringify(value))];
    if (typeof value === 'object') return [key, 'object', this.write(value)];
    const indexes = this.#sharedIndexes.get(key) ?? new Map<unknown, number>();
    if (!indexes.has(value)) {
      if (typeof value === 'string' && (indexes.size >= MAX_SHARED_FOR_KEY || this.#shared.length >= MAX_SHARED))
        return ID.test(value)
          ? [key, 'id', this.#writeText(base64urlOf(value), 'base64url')]
          : [key, 'text', this.#writeText(value)];
      this.#sharedIndexes.set(key, indexes.set(value, this.#shared.push(value) - 1));
    }
    return [key, 'shared', indexes.get(value) as number];
  }

  #addLayout(signature: string, fields: [string, Kind, number][]): number {
    const layout: Layout = new Map();
    let offset = WORD_BYTES;
    for (const [key, kind] of fields) {
      layout.set(key, { kind, offset });
      offset += BYTES[kind];
    }
    this.#layoutIndexes.set(signature, this.#layouts.length);
    return this.#layouts.push(layout) - 1;
  }

  #writeText(text: string, encoding: BufferEncoding = 'utf8'): number {
    const bytes = Buffer.byteLength(text, encoding);
    const address = this.#allocate(WORD_BYTES + bytes);
    const slab = this.#slabAt(address);
    slab.write(text, slab.writeInt32LE(bytes, address % SLAB_BYTES), encoding);
    return address;
  }

  #textAt(address: number, encoding: BufferEncoding = 'utf8'): string {
    const [slab, at] = [this.#slabAt(address), address % SLAB_BYTES];
    return slab.toString(encoding, at + WORD_BYTES, at + WORD_BYTES + slab.readInt32LE(at));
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

/** Base64url has no dot, and comes in groups of four characters. So `-0` stands for a dash, `-1` for a dot, and dashes pad. */
function base64urlOf(id: string): string {
  const escaped = id.replaceAll('-', '-0').replaceAll('.', '-1');
  return escaped.padEnd(4 * Math.ceil(escaped.length / 4), '-');
}

const idOf = (base64url: string): string => base64url.replace(/-+$/, '').replaceAll('-1', '.').replaceAll('-0', '-');
