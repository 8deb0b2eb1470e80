import type { Notice, Report, RequestRow, SpanAttributes, TrackerSettings } from '@tokenwait/core';
import type { SourceStatus } from '@tokenwait/signals';
import type { QueueOptions } from './export/export-queue.ts';
import type { Exporter } from './spans.ts';

export interface ProcessorOptions extends QueueOptions, Omit<TrackerSettings, 'reportsPerTick'> {
  /** By name. Each has a queue of its own, so one that is down holds up no other. */
  exporters: Record<string, Exporter>;
  /** The share of ordinary requests to export: above 0, and by default 1. Slow ones and their blockers are all kept. */
  sampleRate?: number;
  /** For every request, sampled or not, once its verdict is known. */
  onRequest?(request: Finished): void;
  onNotice?(notice: Notice): void;
  /** Called when the state of a source or an exporter changes. */
  onStatus?(subject: string, status: SourceStatus): void;
}

export interface Finished {
  /** Never weighted, since every request has one. */
  row: RequestRow;
  /** Those of its request span. */
  attributes: SpanAttributes;
  /** Whether sampling keeps its spans. One that is not kept still leaves if a later verdict names it as a blocker. */
  exported: boolean;
  /** @internal What `row` and `attributes` were made from. Its shape is not promised. */
  report: Report;
}

const POSITIVE = ['ttftTarget', 'decodeTarget', 'stuckAfter', 'maxQueuedSpans', 'exportTimeoutMs'] as const;

/** A wrong setting would otherwise show only as missing or wrong spans. */
export function checkOptions(options: ProcessorOptions): void {
  const { exporters, sampleRate = 1, ttftTargetByModel = new Map() } = options ?? {};
  const isPositive = (value: unknown): boolean => typeof value === 'number' && value > 0 && value < 2 ** 31;
  const problems = POSITIVE.filter((name) => options?.[name] !== undefined && !isPositive(options[name])).map(
    (name) => `${name} must be a number above 0 and below 2^31.`,
  );
  if (!exporters || 'export' in exporters || !Object.values(exporters).every((each) => each?.export)) {
    problems.push('exporters must hold span exporters by name, as in { otlp: new OTLPTraceExporter() }.');
  }
  if (!isPositive(sampleRate) || sampleRate > 1) problems.push('sampleRate must be a number above 0 and up to 1.');
  if (!(ttftTargetByModel instanceof Map) || ![...ttftTargetByModel.values()].every(isPositive)) {
    problems.push('ttftTargetByModel must be a Map from model names to seconds.');
  }
  if (problems.length > 0) throw new TypeError(`tokenwait: ${problems.join(' ')}`);
}
