import { documentStart, members, type Range } from '../json-walk.ts';
import { asObject } from '../untrusted.ts';
import { field, type RequestBody } from './request-body.ts';

const DIGESTS = ['content-digest', 'content-md5', 'digest', 'x-amz-content-sha256'];

/** A body that one of these headers vouches for must not be edited. */
export function hasDigest(headers: Record<string, unknown> = {}): boolean {
  return DIGESTS.some((name) => headers[name]);
}

/**
 * The body in pieces, with `stream_options.include_usage` spliced in: vLLM's timings come only in the usage event.
 * Returns nothing where the client asks for it already, or where asking could change anything else.
 */
export function askForUsage(body: RequestBody): Buffer[] | undefined {
  if (field(body, 'stream') !== true) return undefined;
  const { bytes } = body;
  const splice = ({ start, end }: Range, text: string): Buffer[] => [
    bytes.subarray(0, start),
    Buffer.from(text),
    bytes.subarray(end),
  ];
  const insertAfter = (brace: number, text: string): Buffer[] => splice({ start: brace + 1, end: brace + 1 }, text);

  const range = body.fields.get('stream_options');
  if (!range) return insertAfter(documentStart(bytes), '"stream_options":{"include_usage":true},');
  const value = field(body, 'stream_options');
  if (value === null) return splice(range, '{"include_usage":true}');

  const [options, ranges] = [asObject(value), members(bytes, range.start)];
  // Continuous stats are dormant without `include_usage`. Waking them would change every event.
  if (!options || !ranges || options.continuous_usage_stats) return undefined;
  const include = ranges.get('include_usage');
  if (!include) return insertAfter(range.start, `"include_usage":true${Object.keys(options).length > 0 ? ',' : ''}`);
  return options.include_usage === false || options.include_usage === null ? splice(include, 'true') : undefined;
}
