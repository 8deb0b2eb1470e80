import { JsonBody } from '@tokenwait/wire';
import { expect, test } from 'vitest';
import { countPrompts, promptTextOf } from './prompt-text.ts';

function bodyOf(value: object): JsonBody {
  const body = new JsonBody();
  body.push(Buffer.from(JSON.stringify(value)));
  return body;
}

test("a prompt's text is found in the order in which the model reads it, without keys or settings", () => {
  const body = bodyOf({ messages: [{ content: 'a' }, { content: [{ text: 'b' }] }], model: 'm', system: 'first' });
  const { strings, ...rest } = promptTextOf(body, 'messages');
  expect(strings.map((each) => `${each.message} ${body.text(each)}`)).toEqual(['-1 first', '0 a', '1 b']);
  expect(rest).toEqual({ bytes: 7, opaque: false });
});

test.each([
  ['token ids', 'completions', { prompt: [1, 2, 3] }],
  ['an image', 'chat', { messages: [{ content: [{ image_url: { url: 'x'.repeat(3e6) } }] }] }],
  ['a stored response', 'responses', { input: 'a', previous_response_id: 'r' }],
  ['very many strings', 'chat', { messages: Array(20_000).fill({ content: 'a' }) }],
])('the size of a prompt with %s is unknown', (_, dialect, value) => {
  expect(promptTextOf(bodyOf(value), dialect).opaque).toBe(true);
});

test('a prompt of megabytes has its size, though only its start is scanned', () => {
  const { bytes, opaque } = promptTextOf(bodyOf({ messages: [{ content: 'x'.repeat(5e6) }] }), 'chat');
  expect([bytes / 5e6, opaque]).toEqual([expect.closeTo(1, 4), false]);
});

function textOf(dialect, value) {
  const body = new JsonBody();
  body.push(Buffer.from(typeof value === 'string' ? value : JSON.stringify(value)));
  const { strings, ...rest } = promptTextOf(body, dialect);
  return { strings: strings.map((each) => `${each.message} ${each.unescaped ?? body.text(each)}`), ...rest };
}

const part = (text, more) => ({ type: 'text', text, ...more });
const said = (content, role = 'user') => ({ messages: [{ role, content }] });
const BILLING = 'x-anthropic-billing-header: cch=1a2b3';
const MARK = { cache_control: { type: 'ephemeral', ttl: '1h' } };

test.each([
  ['a billing header', 'messages', { system: [part(BILLING), part('a')] }, { system: 'a' }],
  ['one in a system message', 'messages', said([part(BILLING), part('a')], 'system'), said('a', 'system')],
  ['a cache mark', 'messages', said([{ ...MARK, ...part('a') }]), said('a')],
  ['one on a tool', 'messages', { tools: [{ name: 'a', ...MARK }] }, { tools: [{ name: 'a' }] }],
  ['a signature', 'messages', said([{ type: 'thinking', thinking: 'a', signature: 's' }]), said('a')],
  ['redacted thinking', 'messages', said([{ type: 'redacted_thinking', data: 'x' }, part('a')]), said('a')],
  [
    "an item's id, or null for a stored response",
    'responses',
    { input: [{ id: 'msg_1', status: 'completed', content: 'a' }], previous_response_id: null },
    { input: 'a' },
  ],
  ["another API's field", 'chat', { ...said('a'), system: 'b', input: 'c' }, said('a')],
  ['the order of keys', 'chat', { messages: [{ content: 'a', role: 'user' }] }, said('a')],
  ['the way in which it is escaped', 'completions', '{"prompt":"\\u00e9\\/\\u003c\\n"}', { prompt: 'é/<\n' }],
])('%s does not reach the engine, and so changes no prompt', (_, dialect, one, other) => {
  expect(textOf(dialect, one)).toEqual(textOf(dialect, other));
  expect(textOf(dialect, one).bytes).toBeGreaterThan(0);
});

test.each([
  ['a billing header from the user', 'messages', said([part(BILLING)]), BILLING],
  ['one on the chat route', 'chat', said(BILLING, 'system'), BILLING],
  ["a tool call's own keys", 'messages', said([{ type: 'tool_use', input: { type: 'kept' } }]), 'kept'],
  ["a type in a tool's schema", 'chat', { tools: [{ function: { parameters: { type: 'kept' } } }] }, 'kept'],
])('%s does reach it', (_, dialect, value, text) => {
  expect(textOf(dialect, value).strings.join()).toContain(text);
});

test('a list of prompts is counted, and a list of token ids is one', () => {
  const prompts = ['a', ['a', 'b'], [1, 2, 3], [[1], [2], [3]]];
  expect(prompts.map((prompt) => countPrompts(bodyOf({ prompt })))).toEqual([1, 2, 1, 3]);
});
