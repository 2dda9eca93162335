package oracle

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/topology"
)

func TestSettingsThatItCannotJudgeAreRefused(t *testing.T) {
	for key, options := range map[string]string{
		"type":         `type = "stream"`,
		"ttl":          `ttl = "0s"`,
		"max_length":   `max_length = 0`,
		"max_bytes":    `max_bytes = "0B"`,
		"max_priority": `max_priority = 3`,
		"dead_letter":  `dead_letter = "", dead_letter_key = "q"`,
		"overflow":     `overflow = "reject-dead-letter", max_length = 1, dead_letter = "x"`,
		"headers":      `bind = { exchange = "amq.match", headers = { a = 1 } }`,
	} {
		parsed, problems := topology.Parse("test.toml", []byte(base+`queue = [{ name = "q", `+options+` }]`))
		if parsed == nil {
			t.Fatal(problems)
		}
		if _, err := New(parsed); !strings.Contains(fmt.Sprint(err), fmt.Sprintf("cannot judge the %q setting on line 6", key)) {
			t.Errorf("%s: got %v", options, err)
		}
	}
}
