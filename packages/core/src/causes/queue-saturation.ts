import { slotsLookFull, waitingForRoom } from '../samples.ts';
import { defineCause, type Hold, heldBy, occupancyClause } from './cause.ts';
import { NEARLY_FULL_USAGE } from './kv-pressure.ts';

export const queueSaturation = defineCause({
  name: 'queue_saturation',
  label: 'queue saturation',
  wait: {
    meaning: 'Every sequence slot (`--max-num-seqs`) was taken.',
    mark: { light: '#1971c2', dark: '#4dabf7', path: 'M-4-4h8v8h-8z' },
    limit({ running, samples, kvCacheUsage = 0, evidence: { learned } }) {
      const { slots = Number.POSITIVE_INFINITY } = learned;
      // Between a sample with every slot taken and one without, a full KV cache may have taken over as the limit.
      const throughout = samples.every((sample) => (sample.running ?? slots) >= slots);
      if (running >= slots) return { rule: 'slots_full', proven: throughout || kvCacheUsage < NEARLY_FULL_USAGE };
      const queued = samples.filter((sample) => waitingForRoom(sample) && !sample.fromSpans);
      if (queued.some((sample) => slotsLookFull(sample, learned.slots))) return { rule: 'slots_full', proven: false };
      // If more have run than ever did while others waited, the slots were not full then.
      const queuedAtMost = learned.mostRunningWithQueue === learned.mostRunning;
      const nearMost = queuedAtMost && queued.some((sample) => slotsLookFull(sample, learned.mostRunning, 1));
      return nearMost ? { rule: 'most_ever_running', proven: false } : undefined;
    },
    resource: { kind: 'slots', words: 'the slots' },
    detect: heldBy('queue_saturation'),
    evidence({ holds }, part) {
      const { queue } = holds.get('queue_saturation') as Hold;
      const running = queue.evidence.learned.slots ?? queue.running;
      const doubt = queue.kvCacheUsage === undefined ? ' If --max-num-seqs is higher, the KV cache was the limit.' : '';
      return `For ${part} the engine stepped without admitting it, with ${occupancyClause({ ...queue, running })}.${doubt}`;
    },
    remedy: 'Raise --max-num-seqs while the KV cache has room, or add a replica.',
  },
});
