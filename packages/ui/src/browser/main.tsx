// The page has one script, so that a report is one file. It also runs as the Web Worker that simulates.
import { render } from 'preact';
import { App } from './app.tsx';
import { KINDS } from './model/causes.ts';
import { answerQuestions } from './whatif/worker.ts';

function showPage(): void {
  // The styles and the chart refer to each cause's colour as a CSS variable of its name.
  for (const [kind, { colour }] of Object.entries(KINDS))
    document.documentElement.style.setProperty(`--${kind}`, colour);
  const data = document.getElementById('data');
  data?.remove();
  render(<App {...JSON.parse(data?.textContent ?? '{}')} />, document.body.appendChild(document.createElement('div')));
}

if ('document' in globalThis) showPage();
else answerQuestions();
