package tokenwaitprocessor

import (
	"context"
	"strings"
	"sync"

	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/processor"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.uber.org/zap"
)

const spansMetric = "otelcol_processor_tokenwait_spans"

var hints = map[result]string{
	missing:  "It lacks a gen_ai.latency duration. vLLM gives them all from release 0.10.2.",
	negative: "A duration is negative, as when the engine aborts a request.",
	absurd:   "A duration is over a day, or does not fit in the span.",
}

// An expander keeps nothing about any span, so the spans of one trace may go to different Collectors.
type expander struct {
	id     attribute.KeyValue
	names  map[string]bool
	spans  metric.Int64Counter
	logger *zap.Logger
	warned sync.Map
}

func newExpander(settings processor.Settings, config *Config) (*expander, error) {
	spans, err := settings.MeterProvider.Meter("tokenwait").Int64Counter(spansMetric,
		metric.WithDescription("Engine spans, by whether they were expanded, or else why not."),
		metric.WithUnit("{span}"))
	if err != nil {
		return nil, err
	}
	names := map[string]bool{}
	for _, name := range config.SpanNames {
		names[strings.TrimSpace(name)] = true
	}
	id := attribute.String("processor", settings.ID.String())
	return &expander{id: id, names: names, spans: spans, logger: settings.Logger}, nil
}

// processTraces never fails: an error would reject the whole batch, with other services' spans in it.
func (e *expander) processTraces(ctx context.Context, traces ptrace.Traces) (ptrace.Traces, error) {
	counts := map[result]int64{}
	for _, resource := range traces.ResourceSpans().All() {
		for _, scope := range resource.ScopeSpans().All() {
			children := ptrace.NewSpanSlice()
			for _, span := range scope.Spans().All() {
				// Nothing can be the child of a span without an id.
				if e.names[span.Name()] && !span.SpanID().IsEmpty() {
					counts[expand(span, children)]++
				}
			}
			children.MoveAndAppendTo(scope.Spans())
		}
	}
	for outcome, count := range counts {
		e.spans.Add(ctx, count, metric.WithAttributes(e.id, attribute.String("result", string(outcome))))
		e.warnOnce(outcome)
	}
	return traces, nil
}

func (e *expander) warnOnce(outcome result) {
	hint, isFault := hints[outcome]
	if !isFault {
		return
	}
	if _, before := e.warned.LoadOrStore(outcome, true); !before {
		e.logger.Warn("A span was passed on without phases. "+hint+" Further ones are only counted.",
			zap.String("result", string(outcome)), zap.String("metric", spansMetric))
	}
}
