import { convertLegacyOtlpGrpcOptions, createOtlpGrpcExportDelegate } from '@opentelemetry/otlp-grpc-exporter-base';
import { addressOf } from './address.ts';
import type { OtlpResponse, OtlpTarget, Sender, Signal } from './sender.ts';

/** The SDK's gRPC exporter, with a serializer that lets us see the response. The SDK only logs a partial success. */
export function grpcSender<Data>({ url }: OtlpTarget, signal: Signal<Data>): Sender<Data> {
  const options = convertLegacyOtlpGrpcOptions({ url }, signal.name);
  // So that a bad certificate throws now, and not at each export.
  options.credentials();
  let response: OtlpResponse = {};
  const exporter = createOtlpGrpcExportDelegate(
    // The SDK leaves out port 80, and gRPC then takes 443.
    { ...options, url: addressOf(url) },
    {
      serializeRequest: (data: Data) => signal.protobuf.serializeRequest(data),
      deserializeResponse(bytes) {
        response = signal.protobuf.deserializeResponse(bytes);
        return {};
      },
    },
    'otlp_grpc_exporter',
    signal.counter,
    undefined,
    'ExportService',
    signal.grpcPath,
  );
  return {
    send: (data) =>
      new Promise((resolve, reject) =>
        // The SDK calls back in the same turn in which it read the response, so no other can come between.
        exporter.export(data, ({ error }) => {
          if (error) reject(error);
          else resolve(response);
          response = {};
        }),
      ),
    close: () => exporter.shutdown(),
  };
}
