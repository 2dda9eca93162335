package output

import (
	"strings"
	"testing"
)

func TestOutputCannotSteerATerminal(t *testing.T) {
	const hostile = "é\x1b[2J\r\n\t\x7f\u009b\u202e\xff"
	if got, want := Escape(hostile), `é\x1b[2J\r\n\t\x7f\u009b\u202e\xff`; got != want {
		t.Errorf("text: got %q, want %q", got, want)
	}
	var out strings.Builder
	if err := JSON(&out, hostile); err != nil || strings.ContainsFunc(strings.TrimSpace(out.String()), actsOnTerminal) {
		t.Errorf("JSON: got %q, %v", &out, err)
	}
}
