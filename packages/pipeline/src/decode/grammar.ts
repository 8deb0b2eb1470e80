// Tells whether a request constrains its output, so that vLLM must compile a grammar before it can schedule it.
import { createHash } from 'node:crypto';
import { asObject, type JsonBody } from '@tokenwait/wire';

/** vLLM's own field, and those that it replaced. */
const GRAMMAR_FIELDS = ['structured_outputs', 'guided_json', 'guided_regex', 'guided_choice', 'guided_grammar'];
/** Where Chat Completions, Responses and Messages have the format of the answer. It can also be plain text. */
const FORMAT_FIELDS = ['response_format', 'text', 'output_config'];
const CONSTRAINED_FORMAT = /"type"\s*:\s*"(json_schema|json_object|structural_tag)"/;
const STRICT_TOOL = /"strict"\s*:\s*true/;
/** This bounds the time that a request takes. Schemas that agree for this long count as one. */
const MAX_GRAMMAR_BYTES = 256 * 1024;
/** 66 bits, so that no two of the grammars that an engine model remembers are likely to share a hash. */
const HASH_CHARACTERS = 11;

/** A hash of what the grammar is made from, which says only whether two requests have the same one. */
export function grammarOf(body: JsonBody): string | undefined {
  const textOf = (name: string): string => {
    const range = body.fields.get(name);
    return range ? body.text({ start: range.start, end: Math.min(range.end, range.start + MAX_GRAMMAR_BYTES) }) : '';
  };
  const parts = [
    ...GRAMMAR_FIELDS.map(textOf).filter((text) => text !== 'null'),
    ...FORMAT_FIELDS.map(textOf).filter((text) => CONSTRAINED_FORMAT.test(text)),
  ];
  // A call that the client forces is constrained. See `get_json_schema_from_tools` in vllm/tool_parsers/utils.py.
  const choice = body.get('tool_choice') ?? 'auto';
  const kind = asObject(choice)?.type ?? choice;
  const tools = kind === 'none' ? '' : textOf('tools');
  if (tools && (kind !== 'auto' || STRICT_TOOL.test(tools))) parts.push(tools, textOf('tool_choice'));
  const source = parts.join('');
  return source ? createHash('sha256').update(source).digest('base64url').slice(0, HASH_CHARACTERS) : undefined;
}
