package tokenwaitprocessor

import (
	"encoding/hex"
	"encoding/json"
	"maps"
	"math"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
)

const start = pcommon.Timestamp(1_800_000_000_123_456_789)

type engineSpan struct {
	SpanID     string
	Duration   float64
	Attributes map[string]any
}

type vector struct {
	Name   string
	Span   engineSpan
	Result struct {
		Skipped    result
		Attributes map[string]any
		Children   []struct {
			Name, SpanID string
			From, To     float64
			Attributes   map[string]any
		}
	}
}

func vectors(t testing.TB) (all []vector) {
	text, err := os.ReadFile("testdata/vectors.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &all))
	require.NotEmpty(t, all)
	return all
}

func after(seconds float64) pcommon.Timestamp {
	return start + pcommon.Timestamp(int64(math.Round(seconds*1e9)))
}

func (given engineSpan) fill(t testing.TB, span ptrace.Span) ptrace.Span {
	id, err := hex.DecodeString(given.SpanID)
	require.NoError(t, err)
	span.SetName("llm_request")
	span.SetTraceID(pcommon.TraceID{1, 2, 3})
	span.SetSpanID(pcommon.SpanID(id))
	span.SetStartTimestamp(start)
	span.SetEndTimestamp(after(given.Duration))
	require.NoError(t, span.Attributes().FromRaw(given.Attributes))
	return span
}

// plain makes every number a float64, as it is in JSON.
func plain(attributes pcommon.Map) map[string]any {
	raw := attributes.AsRaw()
	for name, value := range raw {
		if whole, ok := value.(int64); ok {
			raw[name] = float64(whole)
		}
	}
	return raw
}

func TestResultsEqualTheSharedVectors(t *testing.T) {
	for _, test := range vectors(t) {
		t.Run(test.Name, func(t *testing.T) {
			span, children := test.Span.fill(t, ptrace.NewSpan()), ptrace.NewSpanSlice()
			want := test.Result.Skipped
			if want == "" {
				want = expanded
			}
			require.Equal(t, want, expand(span, children))

			attributes := maps.Clone(test.Span.Attributes)
			maps.Copy(attributes, test.Result.Attributes)
			require.Equal(t, attributes, plain(span.Attributes()))
			require.Equal(t, len(test.Result.Children), children.Len())
			for index, want := range test.Result.Children {
				child := children.At(index)
				require.Equal(t,
					[]any{want.Name, want.SpanID, after(want.From), after(want.To), want.Attributes},
					[]any{child.Name(), child.SpanID().String(), child.StartTimestamp(), child.EndTimestamp(), plain(child.Attributes())})
			}
		})
	}
}

func TestValuesThatJSONCannotHold(t *testing.T) {
	tests := map[string]struct {
		queue any
		want  result
	}{
		"an integer":        {int64(0), expanded},
		"NaN":               {math.NaN(), absurd},
		"infinity":          {math.Inf(1), absurd},
		"negative infinity": {math.Inf(-1), negative},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			given := vectors(t)[0].Span
			given.Attributes["gen_ai.latency.time_in_queue"] = test.queue
			require.Equal(t, test.want, expand(given.fill(t, ptrace.NewSpan()), ptrace.NewSpanSlice()))
		})
	}
}

func TestChildrenAreInternalAndSampledLikeTheirParent(t *testing.T) {
	span, children := vectors(t)[0].Span.fill(t, ptrace.NewSpan()), ptrace.NewSpanSlice()
	span.TraceState().FromRaw("ot=th:8")
	span.SetFlags(0x301) // Sampled, with a remote parent.
	expand(span, children)
	require.Equal(t, 4, children.Len())
	for _, child := range children.All() {
		require.Equal(t,
			[]any{span.TraceID(), span.SpanID(), ptrace.SpanKindInternal, "ot=th:8", uint32(0x101)},
			[]any{child.TraceID(), child.ParentSpanID(), child.Kind(), child.TraceState().AsRaw(), child.Flags()})
	}
}
