package oracle

import (
	"errors"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/topology"
)

func TestAWrongRunOfAProgramIsFound(t *testing.T) {
	program, err := NewProgram(topology.Transform{JQ: `add + $last | with_key("out")`, Window: 1})
	if err != nil {
		t.Fatal(err)
	}
	sample := func(key, body string) Sample { return Sample{Key: key, Body: []byte(body)} }
	inputs, right := []Sample{sample("k", "1"), sample("k", "2")}, sample("out", "13")
	for want, run := range map[string][2][]Sample{
		"":                {inputs, {right}},
		"should make 13":  {inputs, {sample("out", "3")}},
		`with key "k"`:    {inputs, {sample("k", "13")}},
		"made 2 outputs":  {inputs, {right, right}},
		"not one window":  {{inputs[0], sample("other", "2")}, {right}},
		"is not JSON":     {{sample("k", "{")}, nil},
		"should be <nil>": {{{Key: "k", Body: []byte("1"), Failure: errors.New("no")}}, nil},
	} {
		if got := program.Judge("a", []byte("10"), run[0], run[1]); !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
