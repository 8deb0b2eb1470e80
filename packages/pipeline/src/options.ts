import type { Notice, Report, RequestRow, SpanAttributes, TrackerSettings } from '@tokenwait/core';
import type { SourceStatus } from '@tokenwait/signals';
import type { ExportCounts, QueueOptions } from './sinks/export-queue.ts';
import type { Exporter } from './sinks/span-data.ts';

export interface PipelineOptions extends QueueOptions, Omit<TrackerSettings, 'reportsPerTick'> {
  /** By name. Each has a queue of its own, so one that is down holds up no other. */
  exporters: Record<string, Exporter>;
  /** The share of ordinary requests to export: above 0, and by default 1. Slow ones and their blockers are all kept. */
  sampleRate?: number;
  /** Which requests get a span for each phase: by default `all`. With `notable`, those that sampling would always keep. */
  phaseSpans?: 'all' | 'notable';
  /** Whether request spans get `tokenwait.prompt.fingerprints`. By default they do. */
  fingerprints?: boolean;
  /** The secret that makes the fingerprints of several processes comparable. By default `TOKENWAIT_FLEET_KEY`. */
  fleetKey?: string;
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

export interface Counts {
  requestsStarted: number;
  requestsEnded: number;
  /** Left out by `sampleRate`, or because their span was not recording. */
  requestsSampledOut: number;
  scrapeFailures: number;
  /** Exceptions of our own, each of which cost some telemetry and no traffic. */
  internalErrors: number;
  exporters: Record<string, ExportCounts>;
}
