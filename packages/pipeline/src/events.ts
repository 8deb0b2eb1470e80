import type { RequestId, SpanAttributes, TrackerEvent } from '@tokenwait/core';
import type { RequestStarted } from '@tokenwait/wire';

/** What a request's own bytes say of its span, before any verdict. */
export interface Description {
  name: string;
  failed: boolean;
  attributes: SpanAttributes;
}

export type Started = { type: 'started'; key: string; at: number; epochMs: number } & Pick<RequestStarted, 'parent'>;
export type Ended = Extract<TrackerEvent, { type: 'ended' }> & { description: Description };
/** A stream's first output has come. `ttft` and `ingress` are in seconds, and `model` is known to be served. */
export interface FirstToken extends RequestId {
  type: 'first_token';
  key: string;
  replica?: string;
  operation: string;
  model?: string;
  ingress: number;
  ttft: number;
}

/**
 * All that decoding gives: the tracker's events, and what only the sinks need. They are plain JSON with no prompt or
 * completion in them, and a pipeline that is given the same ones makes the same spans.
 */
export type PipelineEvent = Exclude<TrackerEvent, { type: 'ended' }> | Started | FirstToken | Ended;
