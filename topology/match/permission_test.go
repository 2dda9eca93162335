package match

import (
	"strings"
	"testing"

	"github.com/dlclark/regexp2"
)

var permissionPatterns = []string{
	".*", "^$", "orders", `^(amq\.gen.*|amq\.default)$`, `^(?!amq\.).*`, `^(?!amq\.)`, `^(?!a|orders$)(?!.*new)(o|x).*`, `^(?![)|])[^|]+$`, `^(?!\))(a|b)`,
}

// A backtracking engine, which has lookaheads of its own, is the judge.
func TestPermissionsMatchAsBacktrackingDoes(t *testing.T) {
	for _, pattern := range permissionPatterns {
		ours, err := ParsePermission(pattern)
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range []string{"orders", "orders.new", "orders.old", "my-orders", "amq.default", "amq.gen-1", "a", "x", ")", "|"} {
			if want, _ := regexp2.MustCompile(pattern, regexp2.RE2).MatchString(name); ours.Allows(name) != want {
				t.Errorf("%s on %q: want %v", pattern, name, want)
			}
		}
	}
	if none, _ := ParsePermission(""); none.Allows("") || none.Allows("a") {
		t.Error("the empty pattern allows something")
	}
}

func TestPermissionsThatCannotBeKeptAreRefused(t *testing.T) {
	for _, pattern := range []string{"*", "(", `^(?!a)b|c`, `^(?!a`, `^(?!a)?b`, `^((?!a).)*$`, `(a)\1`, strings.Repeat("a", maxPermissionBytes+1)} {
		if _, err := ParsePermission(pattern); err == nil {
			t.Errorf("took %.40s", pattern)
		}
	}
}

func FuzzPermission(f *testing.F) {
	for _, pattern := range permissionPatterns {
		f.Add(pattern, "orders")
	}
	f.Fuzz(func(t *testing.T, pattern, name string) {
		// Nothing gets past a lookahead that covers every name.
		if p, err := ParsePermission("^(?!)" + pattern); err == nil && p.Allows(name) {
			t.Errorf("%q allows %q", pattern, name)
		}
		if p, err := ParsePermission(pattern); (p == nil) == (err == nil) {
			t.Errorf("%q gave %v and %v", pattern, p, err)
		}
	})
}
