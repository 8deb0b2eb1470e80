// Preloaded into a proxy with `node --import`, this writes the tracker's inputs to $INPUTS_FILE. See docs/accuracy.md.
import { subscribe } from 'node:diagnostics_channel';
import { writeFileSync } from 'node:fs';

const lines = [];
subscribe('tokenwait:inputs', (event) => lines.push(`${JSON.stringify(event)}\n`));
process.on('exit', () => writeFileSync(process.env.INPUTS_FILE, lines.join('')));
