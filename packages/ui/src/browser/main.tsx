import { render } from 'preact';
import { App } from './app.tsx';

const data = document.getElementById('data');
data?.remove();
render(<App {...JSON.parse(data?.textContent ?? '{}')} />, document.body.appendChild(document.createElement('div')));
