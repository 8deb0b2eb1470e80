package tokenwaitprocessor

import (
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/consumer/consumertest"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/processor"
	"go.opentelemetry.io/collector/processor/processortest"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

func nopSettings() processor.Settings {
	return processortest.NewNopSettings(NewFactory().Type())
}

// through sends a copy of traces through a new processor, and returns what came out.
func through(t *testing.T, settings processor.Settings, traces ptrace.Traces, names ...string) ptrace.Traces {
	config := NewFactory().CreateDefaultConfig().(*Config)
	if names != nil {
		config.SpanNames = names
	}
	sink := new(consumertest.TracesSink)
	subject, err := NewFactory().CreateTraces(t.Context(), settings, config, sink)
	require.NoError(t, err)
	require.True(t, subject.Capabilities().MutatesData)
	require.NoError(t, subject.Start(t.Context(), componenttest.NewNopHost()))
	sent := ptrace.NewTraces()
	traces.CopyTo(sent)
	require.NoError(t, subject.ConsumeTraces(t.Context(), sent))
	require.NoError(t, subject.Shutdown(t.Context()))
	return sink.AllTraces()[0]
}

// add puts the span under a resource of its own.
func add(t *testing.T, traces ptrace.Traces, given engineSpan) ptrace.Span {
	return given.fill(t, traces.ResourceSpans().AppendEmpty().ScopeSpans().AppendEmpty().Spans().AppendEmpty())
}

func text(t *testing.T, traces ptrace.Traces) string {
	encoded, err := new(ptrace.JSONMarshaler).MarshalTraces(traces)
	require.NoError(t, err)
	return string(encoded)
}

func TestARetryOrASecondPassAddsNothingNew(t *testing.T) {
	traces := ptrace.NewTraces()
	add(t, traces, vectors(t)[0].Span)
	once := through(t, nopSettings(), traces)
	require.Equal(t, 5, once.ResourceSpans().At(0).ScopeSpans().At(0).Spans().Len())
	require.Equal(t, text(t, once), text(t, through(t, nopSettings(), traces)), "a retry, at another Collector")
	require.Equal(t, text(t, once), text(t, through(t, nopSettings(), once)), "a second pass")
}

func TestOtherSpansPassUnchanged(t *testing.T) {
	tests := map[string]func(ptrace.Span){
		"another name":        func(span ptrace.Span) { span.SetName("Load model") },
		"marked by the proxy": func(span ptrace.Span) { span.Attributes().PutBool("tokenwait.expanded", true) },
		"no id":               func(span ptrace.Span) { span.SetSpanID(pcommon.NewSpanIDEmpty()) },
		"no start":            func(span ptrace.Span) { span.SetStartTimestamp(0) },
	}
	for name, change := range tests {
		t.Run(name, func(t *testing.T) {
			traces := ptrace.NewTraces()
			change(add(t, traces, vectors(t)[0].Span))
			require.Equal(t, text(t, traces), text(t, through(t, nopSettings(), traces)))
		})
	}
}

func TestARenamedSpanIsExpandedOnceItIsListed(t *testing.T) {
	traces := ptrace.NewTraces()
	add(t, traces, vectors(t)[0].Span).SetName("vllm.request")
	require.Equal(t, 5, through(t, nopSettings(), traces, " vllm.request ").SpanCount())
}

func TestEverySpanIsCountedAndEachFaultIsLoggedOnce(t *testing.T) {
	traces, want := ptrace.NewTraces(), map[string]int64{}
	for _, each := range vectors(t) {
		add(t, traces, each.Span)
		if each.Result.Skipped == "" {
			each.Result.Skipped = expanded
		}
		want[string(each.Result.Skipped)] += 2
	}
	require.Len(t, want, 5)
	telemetry, settings := componenttest.NewTelemetry(), nopSettings()
	settings.TelemetrySettings = telemetry.NewTelemetrySettings()
	core, logs := observer.New(zap.WarnLevel)
	settings.Logger = zap.New(core)
	sink := new(consumertest.TracesSink)
	subject, err := NewFactory().CreateTraces(t.Context(), settings, NewFactory().CreateDefaultConfig(), sink)
	require.NoError(t, err)
	for range 2 {
		sent := ptrace.NewTraces()
		traces.CopyTo(sent)
		require.NoError(t, subject.ConsumeTraces(t.Context(), sent))
	}

	counter, err := telemetry.GetMetric("otelcol_processor_tokenwait_spans")
	require.NoError(t, err)
	got := map[string]int64{}
	for _, point := range counter.Data.(metricdata.Sum[int64]).DataPoints {
		outcome, _ := point.Attributes.Value("result")
		got[outcome.AsString()] = point.Value
	}
	require.Equal(t, want, got)
	require.Equal(t, 2*traces.SpanCount()+4*int(want["expanded"]), sink.SpanCount())
	require.Equal(t, 3, logs.Len())
}
