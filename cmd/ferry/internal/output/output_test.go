package output

import (
	"os"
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

func TestTheNullDeviceIsNoTerminal(t *testing.T) {
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer null.Close()
	if IsTerminal(null) {
		t.Error("output that is thrown away would be escaped")
	}
}
