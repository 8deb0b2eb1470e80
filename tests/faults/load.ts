import { readFileSync } from 'node:fs';
import http from 'node:http';
import { call, get, type Reply, STREAM } from '../kit/client.ts';

export const statusOf = async ({ adminUrl }: { adminUrl: string }) => JSON.parse((await get(adminUrl, '/status')).text);

export async function metricOf({ adminUrl }: { adminUrl: string }, series: string): Promise<number> {
  const lines = (await get(adminUrl, '/metrics')).text.split('\n');
  return Number(lines.find((line) => line.startsWith(`${series} `))?.slice(series.length));
}

export function cpuSecondsOf(pid: number): { forwarding: number; otherThreads: number } {
  const [forwarding, all] = [`/proc/${pid}/task/${pid}/stat`, `/proc/${pid}/stat`].map((path) => {
    // User and system time in hundredths of a second, the 14th and 15th fields in proc(5).
    const fields = readFileSync(path, 'utf8').split(') ')[1].split(' ');
    return (Number(fields[11]) + Number(fields[12])) / 100;
  });
  return { forwarding, otherThreads: all - forwarding };
}

/** Sends `count` requests from 25 clients, back to back, and returns the replies that were not whole and successful. */
export async function failuresOf(url: string, count: number, body: object = STREAM): Promise<Reply[]> {
  const [agent, failures] = [new http.Agent({ keepAlive: true }), [] as Reply[]];
  let left = count;
  const client = async (): Promise<void> => {
    while (left-- > 0) {
      const reply = await call(url, body, { agent }).reply;
      if (reply.status !== 200 || !reply.whole) failures.push(reply);
    }
  };
  await Promise.all(Array.from({ length: 25 }, client));
  agent.destroy();
  return failures;
}
