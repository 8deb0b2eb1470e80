# A Collector with the plugin. In this folder:
#   go run go.opentelemetry.io/collector/cmd/builder@v0.165.0 --config builder-config.yaml
dist:
  name: otelcol-tokenwait
  description: An OpenTelemetry Collector that splits vLLM's spans into phases
  module: tokenwait/otelcol
  version: 0.2.0
  output_path: ./_build
receivers:
  - gomod: go.opentelemetry.io/collector/receiver/otlpreceiver v0.165.0
processors:
  - gomod: go.opentelemetry.io/collector/processor/batchprocessor v0.165.0
  - gomod: go.opentelemetry.io/collector/processor/memorylimiterprocessor v0.165.0
  - gomod: tokenwait/tokenwaitprocessor v0.0.0
    path: .
exporters:
  - gomod: go.opentelemetry.io/collector/exporter/otlpexporter v0.165.0
  - gomod: go.opentelemetry.io/collector/exporter/otlphttpexporter v0.165.0
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/exporter/fileexporter v0.165.0
extensions:
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/extension/healthcheckextension v0.165.0
