export { FAULTS, type Fault } from './acts.ts';
export { MODEL } from './model.ts';
export { type EngineOptions, type SimulatedEngine, startEngine } from './server.ts';
export { playTraffic, type TrafficOptions } from './traffic.ts';
