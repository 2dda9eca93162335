package topology

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/topology/internal/account"
)

const (
	bcryptHash = "$2a$10$aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"
	rabbitHash = "c2FsdGJiYmJiYmJiYmJiYmJiYmJiYmJiYmJiYmJiYmJiYmJi"

	hashesEverywhere = `network = "it's #1" # was "` + bcryptHash + `"
user = [
  { name = "a", password_hash = '` + bcryptHash + `' },
  # { name = "gone", password_hash = "` + rabbitHash + `" },
  { name = 'b"', "password_hash" = ["""\
     \u0063` + "2FsdGJiYmJiYmJiYmJiYmJiYmJiYmJiYmJiYmJiYmJiYmJi" + `""", '''` + bcryptHash + `'''] },
]
[site.hub]
`
)

func TestRedactingLeavesNoHashAndCanBeUndone(t *testing.T) {
	original := mustParse(t, hashesEverywhere)
	source, hashes := RedactSource(original.Source())
	if text := string(source); strings.Contains(text, "aaaaaa") || strings.Contains(text, "YmJiYm") || len(hashes) != 2 {
		t.Fatalf("%d hashes were taken from:\n%s", len(hashes), text)
	}
	redacted := mustParse(t, string(source))
	equal(t, len(Diff(original, redacted))+len(Diff(redacted, original)), 0)
	revealed, err := redacted.Reveal(hashes)
	if err != nil {
		t.Fatal(err)
	}
	equal(t, revealed.Users("hub"), original.Users("hub"))

	changed, _ := RedactSource([]byte(strings.Replace(hashesEverywhere, "aaa' }", "aab' }", 1)))
	if changes := fmt.Sprint(Diff(redacted, mustParse(t, string(changed)))); !strings.Contains(changes, "user a at hub: password") || strings.Contains(changes, "user b") {
		t.Errorf("the plan says %s", changes)
	}
}

func TestHashesComeFromAFileBesideTheTopology(t *testing.T) {
	dir := t.TempDir()
	load := func(name, text string) (*Topology, []Problem) {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return Load(filepath.Join(dir, "network.toml"))
	}
	network, _ := load("network.toml", "network = 'n'\n[site.hub]\n[[user]]\nname = 'a'\npassword_hash = 'file:passwords'\n[[user]]\nname = 'b'\npassword_hash = 'file:passwords'\n")
	if _, err := network.Reveal(nil); err == nil || !strings.Contains(fmt.Sprint(network.Warnings()), `"passwords" is missing`) {
		t.Errorf("without the file: %v, %v", err, network.Warnings())
	}
	network, problems := load("passwords", "\ufeff# tills\r\nb: "+rabbitHash+"\r\na:"+bcryptHash+"\r\n\r\nb:"+bcryptHash)
	if network == nil {
		t.Fatal(problems)
	}
	equal(t, network.Users("hub")[0].PasswordHashes, []string{bcryptHash})
	equal(t, network.Users("hub")[1].PasswordHashes, []string{rabbitHash, bcryptHash})
	for text, want := range map[string]string{
		"a:" + bcryptHash:                 `network.toml:6: passwords has no hash for user "b"`,
		"a:" + bcryptHash + "\nb:hunter2": "passwords:2: the text after",
	} {
		if _, problems := load("passwords", text); !strings.Contains(fmt.Sprint(problems), want) || strings.Contains(fmt.Sprint(problems), "hunter2") {
			t.Errorf("got %v, want %s", problems, want)
		}
	}
}

func FuzzRedact(f *testing.F) {
	f.Add([]byte(hashesEverywhere))
	f.Add([]byte("a:" + bcryptHash + "\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if hashes, problem := account.ParsePasswordFile(data); (hashes == nil) == (problem == nil) {
			t.Errorf("as a password file it gives %v and %v", hashes, problem)
		}
		if original, _ := Parse("", data); original != nil {
			source, _ := RedactSource(data)
			if _, left := RedactSource(source); len(left) > 0 || len(Diff(original, mustParse(t, string(source)))) > 0 {
				t.Errorf("it becomes %q", source)
			}
		}
	})
}
