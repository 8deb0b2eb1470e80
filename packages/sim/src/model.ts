/** There is no model: this stands in for its name, tokenizer and answers. */
export const MODEL = 'simulated';

/** A token is a word, or eight characters of a longer one. */
export function tokenize(text: string): string[] {
  return text.match(/\S{1,8}/gu) ?? [];
}

export const REPLY: readonly string[] = 'This answer is simulated: no model ran, and no GPU was used.'.split(' ');

/** The reply repeats for as long as tokens are asked of it. */
export function replyToken(index: number): string {
  return `${index === 0 ? '' : ' '}${REPLY[index % REPLY.length]}`;
}
