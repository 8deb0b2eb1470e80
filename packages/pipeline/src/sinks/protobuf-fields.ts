/**
 * The values of one field of a protobuf message: numbers for varints, and bytes for strings and nested messages. It is
 * enough for `google.rpc.Status`, and saves the library a dependency. It stops at anything else, and never throws.
 * See https://protobuf.dev/programming-guides/encoding/#structure
 */
export function protobufField(message: unknown, fieldNumber: number): (number | Buffer)[] {
  const bytes = Buffer.isBuffer(message) ? message : Buffer.alloc(0);
  const values: (number | Buffer)[] = [];
  let at = 0;
  const varint = (): number => {
    let value = 0;
    for (let scale = 1; ; scale *= 128) {
      const byte = bytes[at++] ?? 0;
      value += (byte % 128) * scale;
      if (byte < 128) return value;
    }
  };
  while (at < bytes.length) {
    const tag = varint();
    const hasLength = tag % 8 === 2;
    if (!hasLength && tag % 8 !== 0) break;
    const value = varint();
    if (Math.floor(tag / 8) === fieldNumber) values.push(hasLength ? bytes.subarray(at, at + value) : value);
    if (hasLength) at += value;
  }
  return values;
}
