# A Collector with the plugin: docker build -t otelcol-tokenwait packages/collector-plugin
FROM golang:1.26 AS build
ENV CGO_ENABLED=0
WORKDIR /src
COPY go.mod go.sum builder-config.yaml *.go ./
RUN go run -trimpath go.opentelemetry.io/collector/cmd/builder@v0.165.0 --config builder-config.yaml

FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /src/_build/otelcol-tokenwait /otelcol-tokenwait
COPY config.yaml /etc/otelcol/config.yaml
ENV COLLECTOR_GRPC_ADDRESS=0.0.0.0:4317 COLLECTOR_HTTP_ADDRESS=0.0.0.0:4318 COLLECTOR_HEALTH_ADDRESS=0.0.0.0:13133
USER 65532:65532
EXPOSE 4317 4318 13133
ENTRYPOINT ["/otelcol-tokenwait"]
CMD ["--config", "/etc/otelcol/config.yaml"]
