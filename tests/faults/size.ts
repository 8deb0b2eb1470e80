/** `npm run test:faults` sets the mode. */
export const LONG = process.env.MODE === 'long';
export const SEED = Number(process.env.FAULT_SEED ?? 1);
