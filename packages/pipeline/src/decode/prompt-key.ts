import { type Cipher, createCipheriv, createHmac, hkdfSync, randomBytes } from 'node:crypto';
import { FINGERPRINT_BYTES } from '@tokenwait/core';

const KEY_BYTES = 32;
const AES_BLOCK_BYTES = 16;
/** Enough to tell the keys of one fleet apart. */
const KEY_ID_BYTES = 4;

/**
 * Everything secret in the hashing of prompts. Processes with the same `fleetKey` cut and hash prompts alike. Without
 * one the secret is random, and nothing compares with the hashes of any other process.
 */
export class PromptKey {
  readonly id: string;
  /** The value of each byte in the rolling hash. */
  readonly gearTable: Int32Array;
  readonly #scopeKey: Buffer;
  readonly #cipher: Cipher;

  constructor(fleetKey?: string) {
    const secret = fleetKey ?? randomBytes(KEY_BYTES);
    const derive = (purpose: string, bytes: number): ArrayBuffer => hkdfSync('sha256', secret, '', purpose, bytes);
    this.id = Buffer.from(derive('id', KEY_ID_BYTES)).toString('hex');
    this.gearTable = new Int32Array(derive('gear table', 256 * Int32Array.BYTES_PER_ELEMENT));
    this.#scopeKey = Buffer.from(derive('scope', KEY_BYTES));
    this.#cipher = createCipheriv('aes-256-ecb', Buffer.from(derive('fingerprints', KEY_BYTES)), null);
  }

  /** Where the hashes of a prompt start from, so that prompts with different `scope` share none. */
  seedOf(scope: string): Buffer {
    return createHmac('sha256', this.#scopeKey).update(scope).digest();
  }

  /**
   * Turns states of the rolling hash, four numbers each, into fingerprints. That hash is quick and not cryptographic, so
   * its states could give away text. Each goes through AES as one block, which acts as a pseudorandom function, and is
   * then cut short. ECB is the mode that gives equal blocks for equal states, and it does them all in one call.
   */
  fingerprint(states: readonly number[]): string {
    const blocks = this.#cipher.update(new Int32Array(states));
    let length = 0;
    for (let block = 0; block < blocks.length; block += AES_BLOCK_BYTES)
      for (let at = block; at < block + FINGERPRINT_BYTES; at++) blocks[length++] = blocks[at] as number;
    return blocks.toString('base64url', 0, length);
  }
}
