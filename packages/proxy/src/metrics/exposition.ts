import { setImmediate as nextTurn } from 'node:timers/promises';
import { type Metric, Registry, type RegistryContentType } from 'prom-client';
import type { Family } from './family.ts';

const { OPENMETRICS_CONTENT_TYPE: OPENMETRICS, PROMETHEUS_CONTENT_TYPE: CLASSIC } = Registry;
/** Streams get the loop back after this many lines. */
const LINES_A_TURN = 250;

/** OpenMetrics, which alone has exemplars, for a client that asks for it and does not prefer plain text. */
export function formatFor(accept = ''): RegistryContentType {
  const ranges = accept.toLowerCase().replace(/\s/g, '').split(',');
  const qualityOf = (type: string): number => {
    const offers = ranges.filter((range) => range.split(';')[0] === type);
    return Math.max(0, ...offers.map((range) => Number(/;q=([\d.]+)/.exec(range)?.[1] ?? 1) || 0));
  };
  const quality = qualityOf('application/openmetrics-text');
  return quality > 0 && quality >= qualityOf('text/plain') ? OPENMETRICS : CLASSIC;
}

/** `Registry.metrics` would hold the loop for the whole page. */
export async function* render(families: Family[], format: RegistryContentType): AsyncGenerator<string> {
  const registry = new Registry<RegistryContentType>();
  registry.setContentType(format);
  for (const family of families) {
    const [{ type, help }, values] = [family, family.lines()];
    const name = format === OPENMETRICS ? family.name.replace(/_total$/, '') : family.name;
    for (let from = 0; from < values.length; from += LINES_A_TURN) {
      const part = { name, type, help, values: values.slice(from, from + LINES_A_TURN) };
      registry.clear();
      registry.registerMetric({ name, get: async () => part } as unknown as Metric);
      const text = await registry.getSingleMetricAsString(name);
      yield `${from === 0 ? text : text.replace(/^# HELP .*\n# TYPE .*\n/, '')}\n`;
      await nextTurn();
    }
  }
  if (format === OPENMETRICS) yield '# EOF\n';
}
