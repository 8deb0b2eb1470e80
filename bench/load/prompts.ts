import { randomBytes, randomInt } from 'node:crypto';

export type PromptKind = 'prose' | 'short parts' | 'quoted JSON' | 'an image';

const WORDS = Array.from({ length: 5000 }, () => String.fromCharCode(...randomBytes(randomInt(2, 9)).map(letterOf)));

function letterOf(byte: number): number {
  return 0x61 + (byte % 26);
}

function word(): string {
  return WORDS[randomInt(WORDS.length)] ?? '';
}

function repeated(bytes: number, piece: () => string): string {
  let text = '';
  while (text.length < Math.min(bytes, 1e6)) text += JSON.stringify(piece()).slice(1, -1);
  return text.repeat(Math.ceil(bytes / text.length));
}

/** A part of a chat message, as JSON of about `bytes`. A JSON walker has to look at every quote, so kinds differ. */
export function promptPart(bytes: number, kind: PromptKind = 'prose'): Buffer {
  if (kind === 'an image') {
    const url = `data:image/png;base64,${randomBytes(0.75 * bytes).toString('base64')}`;
    return Buffer.from(JSON.stringify({ type: 'image_url', image_url: { url } }));
  }
  const paragraph = (): string => `${Array.from({ length: 60 }, word).join(' ')}, "${word()}".\n`;
  if (kind === 'short parts') {
    const parts = Array.from({ length: bytes / 400 }, () => ({ type: 'text', text: paragraph() }));
    return Buffer.from(JSON.stringify(parts).slice(1, -1));
  }
  const record = (): string => JSON.stringify({ [word()]: word(), [word()]: randomInt(1e6) });
  return Buffer.from(`{"type":"text","text":"${repeated(bytes, kind === 'prose' ? paragraph : record)}"}`);
}
