import run from './app.cjs';

await run(await import('@tokenwait/otel'));
