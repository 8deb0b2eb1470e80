export type { ProxyOptions } from './options.ts';
export { ListenError, type RunningProxy, startProxy } from './proxy.ts';
export { isPlainPath } from './traffic/allowed-routes.ts';
export { loadPropagators, PROPAGATORS } from './traffic/propagators.ts';
