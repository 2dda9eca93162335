package topology

import (
	"fmt"
	"strings"
	"testing"
)

var firstHash, secondHash = strings.Repeat("A", 48), strings.Repeat("B", 48)

var twoVhosts = trio + `
user = [
  { name = "app", password_hash = "` + firstHash + `", read = ".*" },
  { name = "app", vhost = "shop", at = "b", role = "monitor", write = "^x$" },
]`

func TestAUsersEntriesAddUpAtEachSite(t *testing.T) {
	topology := mustParse(t, twoVhosts)
	root := Permission{Vhost: "/", Read: ".*"}
	equal(t, topology.Users("a"), []User{{Name: "app", PasswordHashes: []string{firstHash}, Permissions: []Permission{root}}})
	equal(t, topology.Users("b"), []User{{Name: "app", PasswordHashes: []string{firstHash}, Role: "monitor", Permissions: []Permission{root, {Vhost: "shop", Write: "^x$"}}}})
	equal(t, topology.SiteConfig("b").Vhosts, []string{"/", "shop"})
	equal(t, topology.SiteConfig("a").Vhosts, []string{"/"})
}

func TestNoChangeOrProblemShowsASecret(t *testing.T) {
	before, after := mustParse(t, twoVhosts), mustParse(t, strings.Replace(twoVhosts, firstHash, secondHash, 1))
	shown := fmt.Sprint(Diff(nil, before), Diff(before, after), Diff(after, nil))
	for _, want := range []string{`add user app@shop at b: role monitor, password set, write "^x$"`, "password replaced (was set)", "remove user app"} {
		if !strings.Contains(shown, want) {
			t.Errorf("missing %q in %s", want, shown)
		}
	}
	for _, line := range []string{"password_hash = AAAA", `password_hash = "AAAA"`, `password_hash = ["AAAA"]`, `password_hash = "AAAA\t"`, `password = "AAAA"`, `password_hash = "AAAA\q"`} {
		_, problems := Parse("test.toml", []byte(trio+"\n[[user]]\nname = 'app'\n"+line))
		equal(t, len(problems), 1)
		shown += fmt.Sprint(problems)
	}
	if strings.Contains(shown, "AAAA") || strings.Contains(shown, "BBBB") {
		t.Errorf("a secret shows in %s", shown)
	}
}
