import type { GpuSource, GpuValues } from './gpu-summary.ts';
import type { Labels, Row } from './prometheus.ts';

/** How one vendor's exporter names its devices and their readings. */
export interface Exporter extends GpuSource {
  /** Also picks power, heat and memory, which are not reported: a change in them shows that a page is fresh. */
  pickRows(page: string): Row[];
  /** The physical card. */
  cardOf(labels: Labels): string;
  /** The MIG instance or partition, or nothing for the device that carries the card's own readings. */
  partOf(labels: Labels): string | undefined;
  read(rows: Row[]): GpuValues;
}
