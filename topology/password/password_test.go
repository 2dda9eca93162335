package password

import (
	"crypto/md5"
	"crypto/sha512"
	"encoding/base64"
	"strings"
	"testing"
)

// The worked example of RabbitMQ's guide to passwords: salt 908DC60A, password test12.
const rabbitExample = "kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR"

func TestMatches(t *testing.T) {
	own, err := Hash("test12")
	if err != nil {
		t.Fatal(err)
	}
	long, short := sha512.Sum512([]byte("salttest12")), md5.Sum([]byte("salttest12"))
	salted := func(sum []byte) string { return base64.StdEncoding.EncodeToString(append([]byte("salt"), sum...)) }
	for _, hash := range []string{own, rabbitExample, salted(long[:]), salted(short[:])} {
		if !Matches(hash, "test12") || Matches(hash, "test12\x00test12") || Matches(hash, "") {
			t.Errorf("%s does not match just its password", hash)
		}
	}
}

func TestRefusals(t *testing.T) {
	for _, text := range []string{"", strings.Repeat("x", maxBytes+1), "a\x00b"} {
		if _, err := Hash(text); err == nil {
			t.Errorf("hashed %q", text)
		}
	}
	for _, hash := range []string{"", "hunter2", rabbitExample[4:], "$2a$31$" + strings.Repeat("a", 53), "$2a$03$" + strings.Repeat("a", 53)} {
		if Check(hash) == nil || Matches(hash, "test12") {
			t.Errorf("took %q", hash)
		}
	}
}

func FuzzMatches(f *testing.F) {
	f.Add(rabbitExample)
	f.Add("$2y$04$" + strings.Repeat("a", 53))
	f.Fuzz(func(t *testing.T, hash string) {
		if Matches(hash, "no seed has this password") {
			t.Errorf("%q matches", hash)
		}
	})
}
