import type { FastifyInstance, FastifyReply } from 'fastify';
import { MAX_OTLP_BYTES, type OtlpAnswer } from '../link/protocol.ts';
import { BUSY, encodeAnswer, type OtlpIntake } from './otlp-intake.ts';

const PROTOBUF = 'application/x-protobuf';
const JSON_TYPE = 'application/json';

const encodingOf = (header = ''): string => header.trim().toLowerCase() || 'identity';
const isJson = ({ request }: FastifyReply): boolean =>
  /^application\/json/i.test(request.headers['content-type'] ?? '');

/** Receives spans as https://opentelemetry.io/docs/specs/otlp/#otlphttp describes. */
export function otlpOverHttp(app: FastifyInstance, intake: OtlpIntake): void {
  app.removeAllContentTypeParsers();
  app.addContentTypeParser([PROTOBUF, JSON_TYPE], { parseAs: 'buffer' }, (_request, body, done) => done(null, body));
  app.post<{ Body?: Buffer }>('/v1/traces', {
    bodyLimit: MAX_OTLP_BYTES,
    onRequest({ headers }, reply, pass) {
      if (!['identity', 'gzip', 'deflate'].includes(encodingOf(headers['content-encoding'])))
        answer(reply, { status: 415, message: 'Compress with gzip or deflate, or not at all.' });
      else if (intake.admits(reply.raw)) pass();
      else answer(reply, BUSY);
    },
    errorHandler: ({ statusCode = 500, message }, _request, reply) => answer(reply, { status: statusCode, message }),
    // The admin port's guard refuses in plain text, where OTLP wants a Status.
    onSend(_request, reply, payload, done) {
      if (typeof payload !== 'string') return done(null, payload);
      reply.type(isJson(reply) ? JSON_TYPE : PROTOBUF);
      done(null, encodeAnswer({ status: reply.statusCode, message: payload.trim() }, isJson(reply)));
    },
    async handler({ headers, body = Buffer.alloc(0) }, reply) {
      return answer(
        reply,
        await intake.take(body, isJson(reply), encodingOf(headers['content-encoding']) !== 'identity'),
      );
    },
  });
}

function answer(reply: FastifyReply, given: OtlpAnswer): FastifyReply {
  return reply
    .code(given.status)
    .type(isJson(reply) ? JSON_TYPE : PROTOBUF)
    .send(encodeAnswer(given, isJson(reply)));
}
