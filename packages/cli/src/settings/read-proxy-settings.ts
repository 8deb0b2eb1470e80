import { randomUUID } from 'node:crypto';
import { PROPAGATORS } from '@tokenwait/proxy';
import type { OtlpTarget } from '@tokenwait/proxy/worker';
import { readLeniently } from './lenient.ts';
import { otlpTargetsOf } from './otlp-targets.ts';
import { PROXY_SETTINGS, type ProxySettings } from './proxy-settings.ts';
import { type Environment, type Flags, flagOf, readSettings } from './table.ts';

/** These say where and what to forward. Every other setting is telemetry, and cannot stop the start. */
const ESSENTIAL = /^(upstream(Ca|Cert|Key)?|host|port|allowRoute|\w+Timeout|maxBodySize|maxHeldBodies)$/;

export interface ProxySetup {
  settings: ProxySettings;
  otlp: { traces?: OtlpTarget; metrics?: OtlpTarget };
  /** Each telemetry setting that cannot be honoured, and what is done instead. */
  warnings: string[];
}

/** Throws a `UsageError` only for a setting without which the proxy cannot forward. */
export function readProxySettings(flags: Flags, env: Environment): ProxySetup {
  readSettings(Object.fromEntries(Object.entries(PROXY_SETTINGS).filter(([name]) => ESSENTIAL.test(name))), flags, env);
  const warnings = new Set<string>();
  const warn = (problem: string): void => void warnings.add(problem);
  const settings = readLeniently(PROXY_SETTINGS, flags, env, warn);
  dropMismatches(settings, warn);
  if (flags.adminToken !== undefined && settings.adminToken === undefined) {
    warn('The admin port was meant to need a token, so it answers nothing but its probes.');
    settings.adminToken = randomUUID();
  }
  const otlp = otlpTargetsOf(settings, flags, env, warn);
  if (settings.isolateTenants && !settings.tenantHeader) {
    warn(
      "--isolate-tenants needs --tenant-header. No spans are exported or recorded, since they would name other tenants' requests.",
    );
    otlp.traces = settings.record = undefined;
  }
  return { settings, otlp, warnings: [...warnings] };
}

/** Settings that are right alone, and wrong beside another. */
function dropMismatches(settings: ProxySettings, warn: (problem: string) => void): void {
  const drop = (name: 'replica' | 'gpuMetrics' | 'gpus', problem: string): void => {
    warn(`${flagOf(name)}: ${problem} It is ignored.`);
    settings[name] = [];
  };
  const { length } = settings.upstream;
  for (const name of ['replica', 'gpuMetrics', 'gpus'] as const) {
    const given = settings[name].length;
    if (given > 0 && given !== length) drop(name, `${given} given, for ${length} --upstream. Give one for each.`);
  }
  if (new Set(settings.replica).size < settings.replica.length) drop('replica', 'two have the same name.');
  if (settings.gpus.length > 0 && settings.gpuMetrics.length === 0) drop('gpus', 'it needs --gpu-metrics.');
  if (!settings.tenantHeader && [...settings.ttftTarget, ...settings.decodeTarget].some(({ tenant }) => tenant))
    warn('A target for a tenant needs --tenant-header. It applies to no request.');

  const isKnown = (name: string): boolean => Object.hasOwn(PROPAGATORS, name);
  for (const name of settings.propagators.filter((each) => !isKnown(each)))
    warn(
      `OTEL_PROPAGATORS or --propagators: "${name}" is ignored. The names are ${Object.keys(PROPAGATORS).join(', ')}.`,
    );
  const known = settings.propagators.filter(isKnown);
  settings.propagators = known.length > 0 ? known : ['tracecontext'];
}
