package http

import (
	"strings"
	"testing"
)

func TestABodyIsTakenAsWritten(t *testing.T) {
	for written, want := range map[string]string{
		`"a\"b\\c\n\u00e9\ud83d\ude00"`: "a\"b\\c\né😀",
		`"half \ud83d a pair"`:          "half \ufffd a pair",
		`{"a": 1, "a": "\ud83d"}`:       `{"a": 1, "a": "\ud83d"}`,
		`1.50`:                          `1.50`,
	} {
		text := []byte(`{"messages": [{"body": ` + written + `}], "queue": "q"}`)
		batch, err := parseMessages(text)
		if clear(text); err != nil || len(batch) != 1 || string(batch[0].Body) != want || batch[0].Key != "q" {
			t.Errorf("%s gave %+v, %v", written, batch, err)
		}
	}
}

func TestBrokenJSONSaysWhere(t *testing.T) {
	for text, want := range map[string]string{
		`{"queue": "q", "messages": [{"body": "a"}`: "at byte 41: unexpected EOF",
		`{"queue": "q",}`:                     "at byte 13",
		`{"queue": "q"} {}`:                   "more after",
		`{"queue": "q", "messages": {}}`:      "starts with [",
		`{"queue": "q", "messages": [{}, 1]}`: "message 2: expected JSON that starts with {, got 1",
	} {
		if _, err := parseMessages([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", text, err, want)
		}
	}
}
