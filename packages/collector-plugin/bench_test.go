package tokenwaitprocessor

import (
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/ptrace"
)

// BenchmarkRequest takes batches of vLLM's spans from bytes to bytes, as a Collector does, with and without the plugin.
func BenchmarkRequest(b *testing.B) {
	const batch = 100
	traces := ptrace.NewTraces()
	spans, given := traces.ResourceSpans().AppendEmpty().ScopeSpans().AppendEmpty().Spans(), vectors(b)[0].Span
	for range batch {
		given.fill(b, spans.AppendEmpty())
	}
	received, err := new(ptrace.ProtoMarshaler).MarshalTraces(traces)
	require.NoError(b, err)
	subject, err := newExpander(nopSettings(), NewFactory().CreateDefaultConfig().(*Config))
	require.NoError(b, err)

	run := func(name string, spansOut int, process func(ptrace.Traces)) {
		b.Run(name, func(b *testing.B) {
			var sent []byte
			for b.Loop() {
				traces, _ = new(ptrace.ProtoUnmarshaler).UnmarshalTraces(received)
				process(traces)
				sent, _ = new(ptrace.ProtoMarshaler).MarshalTraces(traces)
			}
			require.Equal(b, spansOut*batch, traces.SpanCount())
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/1000/float64(b.N*batch), "µs/request")
			b.ReportMetric(float64(len(sent))/batch, "bytes/request")
		})
	}
	run("without", 1, func(ptrace.Traces) {})
	run("with", 5, func(traces ptrace.Traces) { _, _ = subject.processTraces(b.Context(), traces) })
}
