export { servePage } from './admin/page-server.ts';
export type { Level, Log } from './log.ts';
export type { ProxyOptions } from './options.ts';
export { ListenError } from './ports.ts';
export { type RunningProxy, startProxy } from './proxy.ts';
export { isPlainPath } from './traffic/allowed-routes.ts';
export { loadPropagators, PROPAGATORS } from './traffic/propagators.ts';
