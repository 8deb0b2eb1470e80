import { getHeapSpaceStatistics, setFlagsFromString } from 'node:v8';

const MAX_YOUNG_BYTES = 8 * 1024 * 1024;

/**
 * Where the machine has the memory, V8 lets garbage grow to several times what is in use. A sidecar should stay small.
 * The sizes are fixed when Node starts, but the rates of growth are not.
 */
export function keepHeapSmall(): void {
  growSlowly();
  // V8 shrinks the young generation when we are idle, and it must then be free to grow back.
  const limitYoung = (): void => {
    const young = getHeapSpaceStatistics().find(({ space_name }) => space_name === 'new_space');
    setFlagsFromString(`--semi-space-growth-factor=${young && young.space_size >= MAX_YOUNG_BYTES ? 1 : 2}`);
  };
  limitYoung();
  setInterval(limitYoung, 250).unref();
}

/** For reading spans. */
export function keepHeapNearRows(): void {
  growSlowly();
  setFlagsFromString('--semi-space-growth-factor=1');
}

/** Pretenuring would strew each verdict's garbage through the old generation, where it leaves holes. */
function growSlowly(): void {
  setFlagsFromString('--heap-growing-percent=15');
  setFlagsFromString('--no-allocation-site-pretenuring');
}
