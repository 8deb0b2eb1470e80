import { setTimeout as sleep } from 'node:timers/promises';
import { complaintOf, fly } from './client.ts';
import { COLLECTOR_MOODS, type FaultyCollector, faultyCollector } from './collector.ts';
import { beginLife, type Life } from './life.ts';
import { planOf } from './plan.ts';
import { randomFor } from './random.ts';
import { type FaultyUpstream, type Flight, faultyUpstream, PAGE_MOODS } from './upstream.ts';

export interface StormSize {
  requests: number;
  lives: number;
  clients: number;
  /** The servers change their moods after each so many requests. */
  spell: number;
}

export interface EndedLife extends Life {
  exitCode: number | null;
  last: Awaited<ReturnType<Life['status']>>;
}

export interface Aftermath {
  lives: EndedLife[];
  collector: FaultyCollector;
  upstreams: FaultyUpstream[];
  complaints: string[];
  counts: { requests: number; bytesCompared: number; upstreamRestarts: number; disksFilled: number };
}

/** Sends the planned requests through one proxy after another, while all around them fails. */
export async function storm({ requests, lives, clients, spell }: StormSize): Promise<Aftermath> {
  const flights = new Map<number, Flight>();
  const upstreams = [await faultyUpstream(flights), await faultyUpstream(flights)];
  const collector = await faultyCollector();
  const random = randomFor('spells');
  const complaints: string[] = [];
  const counts = { requests: 0, bytesCompared: 0, upstreamRestarts: 0, disksFilled: 0 };
  let [outages, outageEndedAt] = [0, 0];

  const send = (life: Life, flight: Flight): Promise<void> => {
    const [{ id, fault }, startedAt] = [flight.plan, performance.now()];
    flights.set(id, flight);
    life.sent.add(id);
    const landed = fly(life.proxy.url, life.agent, flight.plan).then((got) => {
      const upstreamRestarted = outages > 0 || outageEndedAt > startedAt;
      const complaint = complaintOf(flight, got, { upstreamRestarted, proxyStopping: life.stopping });
      if (complaint) complaints.push(`request ${id}, ${fault}: ${complaint}`);
      if (flight.seen || got.status) life.surelyRead.add(id);
      counts.bytesCompared += got.bytes.length;
      flights.delete(id);
      life.open.delete(landed);
    });
    life.open.add(landed);
    return landed;
  };

  const restart = async (upstream: FaultyUpstream): Promise<void> => {
    outages++;
    counts.upstreamRestarts++;
    upstream.stop();
    await sleep(30);
    await upstream.start();
    outages--;
    outageEndedAt = performance.now();
  };

  const changeMoods = async (life: Life, turn: number): Promise<void> => {
    for (const upstream of upstreams) upstream.pages = random.pick(PAGE_MOODS);
    if (turn % 3 === 0 && life.freeDisk()) counts.disksFilled++;
    await collector.become(random.below(2) ? 'sound' : random.pick(COLLECTOR_MOODS));
    if (turn % 2 === 1) await Promise.all(upstreams.filter((_, index) => turn % 6 !== 1 + 2 * index).map(restart));
  };

  const load = async (life: Life, until: number): Promise<void> => {
    while (counts.requests < until) {
      const plan = planOf(counts.requests++);
      if (plan.id % spell === 0) await changeMoods(life, plan.id / spell);
      const landed = send(life, { plan });
      // A client does not wait out a timeout, or the load would fall to nothing.
      if (!plan.fault.includes('hangs')) await landed;
    }
  };

  /** An upload that is still open keeps the proxy draining, so that its last counts can be read. */
  const end = async (life: Life, release: () => void): Promise<EndedLife> => {
    life.stopping = true;
    life.proxy.child.kill('SIGTERM');
    await Promise.all(life.open);
    let last = await life.status();
    for (; last.inFlight > 1; last = await life.status()) await sleep(20);
    release();
    return { ...life, last, exitCode: await life.proxy.exitCode };
  };

  const urls = upstreams.map(({ url }) => url);
  const endings: Promise<EndedLife>[] = [];
  for (let index = 0; index < lives; index++) {
    const life = await beginLife(urls, collector.url, index % 2 === 0);
    const release = await life.holdOpen(requests + index);
    for (const ids of [life.sent, life.surelyRead]) ids.add(requests + index);
    const loading = Array.from({ length: clients }, () => load(life, (requests * (index + 1)) / lives));
    // The first client to run out of requests leaves all the others in the middle of theirs.
    await Promise.race(loading);
    endings.push(end(life, release));
    await Promise.all(loading);
  }
  await collector.become('sound');
  return { lives: await Promise.all(endings), collector, upstreams, complaints, counts };
}
