// The Helm chart, as Helm itself renders it. No cluster runs it: the test plays the kubelet's part.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { MODEL, startEngine } from '@tokenwait/sim';
import { expect, onTestFinished, test } from 'vitest';
import { FLUSH_LIMIT_MS, STOP_LIMIT_MS } from '../../packages/proxy/src/proxy.ts';
import { until } from '../kit/until.ts';
import { startChild } from './helpers/child.ts';
import { Network } from './helpers/compose.ts';
import { inRepository } from './helpers/paths.ts';
import { duringTest, run, scratchFolder, tool } from './helpers/tool.ts';

const CHART = 'examples/helm';
const VALUES = ['--kube-version=1.30.0', '--namespace=llm', '--set=proxy.image=registry.example.com/tokenwait'];
const OWN_SECRETS = ['--set=fleetKeySecret=key,adminTokenSecret=token,proxy.otlpEndpoint=http://collector:4318'];
const NO_EXTRAS = ['--set=prometheus.enabled=false,dashboard.enabled=false,gpuExporter.namespace='];
/** What Kubernetes would give it by default. */
const VLLM_EXIT_SECONDS = 30;
const TO_JSON =
  'import json, sys, yaml; print(json.dumps([each for each in yaml.safe_load_all(open(sys.argv[1])) if each]))';

const readYaml = async (path) => JSON.parse(await run(tool('kubernetes/bin/python'), ['-c', TO_JSON, path]));
/** An unknown kind only gives a warning, so this counts the objects that passed. */
const countValid = async (path) =>
  (await run(tool('kubernetes/bin/kubernetes-validate'), ['--strict', path])).match(/ passed /g)?.length;

async function render(values = []) {
  const path = join(await scratchFolder(), 'rendered.yaml');
  writeFileSync(path, await run(tool('helm'), ['template', 'vllm', CHART, ...VALUES, ...values]));
  const objects = await readYaml(path);
  const find = (kind, name = 'vllm') => objects.find((each) => each.kind === kind && each.metadata.name === name);
  return { path, objects, find, pod: find('Deployment').spec.template };
}

/** As the kubelet fills it in. A Secret's value is its name and key. */
function environmentOf({ env: variables }) {
  const env = {};
  for (const { name, value, valueFrom } of variables) {
    const secret = valueFrom?.secretKeyRef;
    const given = secret
      ? `${secret.name}/${secret.key}`
      : { 'metadata.name': 'vllm-0' }[valueFrom?.fieldRef.fieldPath];
    env[name] = given ?? value.replace(/\$\((\w+)\)/g, (_, other) => env[other]);
  }
  return env;
}

test.each([
  ['its defaults', [], 'ConfigMap Deployment PodMonitor PrometheusRule Secret Service Service Service'],
  ["the user's Secrets", OWN_SECRETS, 'ConfigMap Deployment PodMonitor PrometheusRule Service Service Service'],
  ['no extras', NO_EXTRAS, 'Deployment Secret Service Service'],
])("with %s, the chart passes Helm's linter and fits Kubernetes' schemas", async (_, values, kinds) => {
  await run(tool('helm'), ['lint', '--strict', CHART, ...VALUES, ...values]);
  const { path, objects } = await render(values);
  expect(objects.map(({ kind }) => kind).sort()).toEqual(kinds.split(' '));
  expect(await countValid(path)).toBe(objects.filter(({ apiVersion }) => !apiVersion.includes('coreos')).length);
});

test("the Collectors fit Kubernetes' schemas", async () => {
  expect(await countValid('examples/kubernetes/collector.yaml')).toBe(2);
});

test('Prometheus and Grafana get the tested rules and dashboard, and every Service leads where it should', async () => {
  const { find, pod } = await render();
  expect([find('PrometheusRule').spec]).toEqual(await readYaml('examples/prometheus/rules.yml'));
  expect(find('ConfigMap', 'vllm-dashboard').data['tokenwait.json']).toBe(
    readFileSync(inRepository('examples/grafana/dashboards/tokenwait.json'), 'utf8'),
  );
  const [monitor, clients, fleet] = [find('PodMonitor'), find('Service'), find('Service', 'vllm-fleet')].map(
    ({ spec }) => spec,
  );
  expect([monitor.selector.matchLabels, clients.selector, fleet.selector]).toEqual(Array(3).fill(pod.metadata.labels));
  const [proxy] = pod.spec.containers;
  const env = environmentOf(proxy);
  const portOf = (name) => String(proxy.ports.find((port) => port.name === name).containerPort);
  expect(
    [clients.ports[0].targetPort, fleet.ports[0].targetPort, monitor.podMetricsEndpoints[0].port].map(portOf),
  ).toEqual([env.TOKENWAIT_PORT, env.TOKENWAIT_ADMIN_PORT, env.TOKENWAIT_ADMIN_PORT]);
  expect(fleet.clusterIP).toBe('None');

  const [secret, key] = env.TOKENWAIT_FLEET_KEY.split('/');
  expect(Buffer.from(find('Secret', secret).data[key], 'base64').toString()).toMatch(/^\w{43}$/);
  // With their defaults, dcgm-exporter's chart and the GPU Operator open no port on the node.
  const [service, namespace] = new URL(env.TOKENWAIT_GPU_METRICS).hostname.split('.');
  expect(find('Service', service)).toMatchObject({ metadata: { namespace }, spec: { internalTrafficPolicy: 'Local' } });
});

test("a stream outlasts SIGTERM, the probes follow the drain, and the grace period outlasts the proxy's exit", async () => {
  const { spec } = (await render([...OWN_SECRETS, ...NO_EXTRAS])).pod;
  const [[vllm], [container]] = [spec.initContainers, spec.containers];
  const settings = environmentOf(container);
  const drainSeconds = Number(settings.TOKENWAIT_DRAIN_TIMEOUT.replace(/s$/, ''));
  const exitSeconds =
    container.lifecycle.preStop.sleep.seconds + drainSeconds + (FLUSH_LIMIT_MS + STOP_LIMIT_MS) / 1000;
  expect(spec.terminationGracePeriodSeconds).toBeGreaterThanOrEqual(exitSeconds + VLLM_EXIT_SECONDS);
  // Kubernetes stops such a container only once the proxy has exited.
  expect(vllm.restartPolicy).toBe('Always');

  const network = new Network();
  const engine = await startEngine();
  onTestFinished(engine.close);
  network.place(`pod:${vllm.readinessProbe.httpGet.port}`, engine.url);
  const urlOf = ({ port, path = '' }) =>
    network.url(`pod:${container.ports.find(({ name }) => name === port).containerPort}`).then((url) => url + path);
  // There is no Collector here, and the export would be retried at the end.
  const env = { ...(await network.environment('pod', settings)), OTEL_TRACES_EXPORTER: 'none' };
  const command = inRepository('dist/tokenwait.js');
  const proxy = duringTest(startChild(process.execPath, [command, ...container.args], env));
  const [liveUrl, readyUrl] = await Promise.all(
    [container.livenessProbe.httpGet, container.readinessProbe.httpGet].map(urlOf),
  );
  await proxy.waitForUrl(readyUrl);
  await proxy.waitForUrl(liveUrl);
  await proxy.waitForOutput(/vllm-0: /);
  expect(proxy.output()).not.toMatch(/is not a setting|WARNING/);
  // As by `kubectl exec`, which gives it the container's environment.
  expect(await run(process.execPath, [command, 'check'], { env })).toMatch(/^ok +Proxy: /m);

  const messages = [{ role: 'user', content: 'Go on.' }];
  const reply = await fetch(await urlOf({ port: 'http', path: '/v1/chat/completions' }), {
    method: 'POST',
    headers: { 'content-type': 'application/json' },
    body: JSON.stringify({ model: MODEL, messages, stream: true, max_tokens: 250 }),
  });
  const stopped = proxy.stop();
  await until('readiness to fail', async () => (await fetch(readyUrl)).status === 503);
  expect((await fetch(liveUrl)).status).toBe(200);
  expect(await reply.text()).toMatch(/"finish_reason":"length".*data: \[DONE\]\n\n$/s);
  await stopped;
});
