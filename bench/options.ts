import { parseArgs } from 'node:util';

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    rounds: { type: 'string', default: '3' },
    /** To leave out part of `compare`. */
    streams: { type: 'string', default: '20,100,200,500' },
    kilobytes: { type: 'string', default: '2,200' },
    without: { type: 'string', multiple: true, default: [] },
    /** Of `waiting`. */
    running: { type: 'string', default: '50' },
    /** Of `soak`. */
    minutes: { type: 'string', default: '20' },
    /** What `node` gets, as in `--command='--cpu-prof dist/tokenwait.js'`. */
    command: { type: 'string', default: 'dist/tokenwait.js' },
  },
});

function positive(name: 'rounds' | 'streams' | 'kilobytes' | 'running' | 'minutes'): [number, ...number[]] {
  const [first = 0, ...rest] = values[name].split(',').map(Number);
  if (![first, ...rest].every((value) => value > 0)) throw new Error(`--${name} takes numbers above 0.`);
  return [first, ...rest];
}

export const options = {
  parts: positionals,
  rounds: positive('rounds')[0],
  streams: positive('streams'),
  kilobytes: positive('kilobytes'),
  without: values.without,
  running: positive('running')[0],
  minutes: positive('minutes')[0],
  command: values.command.split(' '),
};
