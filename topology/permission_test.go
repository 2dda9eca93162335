package topology

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/topology/match"
)

func TestAVariableMatchesOnlyItsValue(t *testing.T) {
	topology := mustParse(t, trio+`
[[user]]
name = "f.1"
write = '^{site}-\p{Greek}{2}$'
topics = [{ exchange = "amq.topic", write = '^{site}\.{username}?$', read = '^\{site}{vhost}$' }]`)
	p := topology.Users("b")[0].Permissions[0]
	for _, c := range []struct{ pattern, allowed, refused string }{
		{p.Write, "b-αβ", "a-αβ"}, {p.Topics[0].Write, "b.f.1", "b.fx1"}, {p.Topics[0].Write, "b.", "b.f."}, {p.Topics[0].Read, "{site}/", "b/"},
	} {
		compiled, err := match.ParsePermission(c.pattern)
		if err != nil || !compiled.Allows(c.allowed) || compiled.Allows(c.refused) {
			t.Errorf("%s should allow %q and refuse %q: %v", c.pattern, c.allowed, c.refused, err)
		}
	}
}

func TestMistakesInTopicsAndHashesAreReported(t *testing.T) {
	for line, want := range map[string]string{
		`topics = [{ exchange = "amq.topic", write = '^{user}' }]`:          "{username}",
		`topics = [{ exchange = "amq.topic", read = '(' }]`:                 "not a usable pattern",
		`topics = [{ exchange = "amq.topic" }, { exchange = "amq.topic" }]`: "twice",
		`topics = [{ write = '.*' }]`:                                       "exchange",
		fmt.Sprintf("password_hash = [%q, %[1]q, %[1]q]", firstHash):        "more than two",
	} {
		_, problems := Parse("test.toml", []byte(trio+"\n[[user]]\nname = 'app'\n"+line))
		if len(problems) != 1 || !strings.Contains(fmt.Sprintf("%+v", problems), want) {
			t.Errorf("%s: got %v, want %q", line, problems, want)
		}
	}
	warnings := mustParse(t, trio+"\n[[user]]\nname = 'app'\nwrite = '.*'\ntopics = [{ exchange = 'amq.direct', write = 'a' }]").Warnings()
	if !strings.Contains(fmt.Sprint(warnings), "not a topic exchange") {
		t.Errorf("warnings: %v", warnings)
	}
}

func TestPlanShowsNarrowerRights(t *testing.T) {
	user := trio + "\n[[user]]\nname = 'app'\nwrite = '.*'\n"
	shown := fmt.Sprint(Diff(mustParse(t, user), mustParse(t, user+"reply = true\ntopics = [{ exchange = 'amq.topic', write = '^x' }]")))
	for _, want := range []string{"reply allowed", `"amq.topic" (write "^x", read "")`} {
		if !strings.Contains(shown, want) {
			t.Errorf("missing %q in %s", want, shown)
		}
	}
}
