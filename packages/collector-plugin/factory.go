// Package tokenwaitprocessor splits vLLM's llm_request spans into one child span for each phase.
package tokenwaitprocessor

import (
	"context"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/processor"
	"go.opentelemetry.io/collector/processor/processorhelper"
)

// NewFactory returns the factory of the processor named "tokenwait".
func NewFactory() processor.Factory {
	return processor.NewFactory(
		component.MustNewType("tokenwait"),
		func() component.Config { return &Config{SpanNames: []string{engineSpanName}} },
		processor.WithTraces(createTraces, component.StabilityLevelBeta),
	)
}

func createTraces(
	ctx context.Context, settings processor.Settings, config component.Config, next consumer.Traces,
) (processor.Traces, error) {
	expander, err := newExpander(settings, config.(*Config))
	if err != nil {
		return nil, err
	}
	return processorhelper.NewTraces(ctx, settings, config, next, expander.processTraces,
		processorhelper.WithCapabilities(consumer.Capabilities{MutatesData: true}))
}
