package metrics

func (s snapshot) writeTransforms(out writer) {
	if len(s.Transforms) == 0 {
		return
	}
	waiting := out.gauge("transform_waiting_messages", "Messages that wait for a shovel's jq program, or in its open windows.", "shovel")
	inputs := out.counter("transform_inputs", "Messages that a shovel's jq program has finished with.", "shovel", "result")
	outputs := out.counter("transform_outputs", "Messages that a shovel's jq program has made.", "shovel")
	for _, t := range s.Transforms {
		waiting(float64(t.Waiting), t.Shovel)
		outputs(float64(t.Outputs), t.Shovel)
		for result, count := range map[string]int64{"transformed": t.Transformed, "filtered": t.Filtered, "merged": t.Merged, "failed": t.Failed, "dropped": t.Dropped} {
			inputs(float64(count), t.Shovel, result)
		}
	}
}
