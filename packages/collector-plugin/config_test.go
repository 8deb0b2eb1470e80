package tokenwaitprocessor

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
)

func TestConfigFollowsTheCollectorsRules(t *testing.T) {
	require.NoError(t, componenttest.CheckConfigStruct(NewFactory().CreateDefaultConfig()))
}

func TestConfigIsReadOrRefusedWithTheCause(t *testing.T) {
	names := func(value any) map[string]any { return map[string]any{"span_names": value} }
	tests := []struct {
		name    string
		given   map[string]any
		want    []string
		problem string
	}{
		{name: "nothing", want: []string{"llm_request"}},
		{name: "a list replaces the default", given: names([]any{"a", "b"}), want: []string{"a", "b"}},
		{name: "an empty list", given: names([]any{}), problem: "span_names is empty"},
		{name: "a blank name", given: names([]any{"a", " "}), problem: "span_names[1] is blank"},
		{name: "too many", given: names(slices.Repeat([]any{"a"}, 65)), problem: "at most 64"},
		{name: "a misspelt key", given: map[string]any{"span_name": "a"}, problem: "invalid keys: span_name"},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			config := NewFactory().CreateDefaultConfig().(*Config)
			err := confmap.NewFromStringMap(test.given).Unmarshal(config)
			if err == nil {
				err = config.Validate()
			}
			if test.problem != "" {
				require.ErrorContains(t, err, test.problem)
				return
			}
			require.NoError(t, err)
			require.Equal(t, test.want, config.SpanNames)
		})
	}
}
