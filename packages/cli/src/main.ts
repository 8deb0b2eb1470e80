#!/usr/bin/env node
import { keepHeapSmall } from './small-heap.ts';

// Before the rest is loaded, which would itself grow the heap.
if (process.argv[2] === 'proxy') keepHeapSmall();
await import('./program.ts');
