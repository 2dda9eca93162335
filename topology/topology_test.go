package topology

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/topology/internal/network"
)

// trio starts most test files: two sites that listen, and one that dials out.
const trio = `network = "test"
site = { a = { address = "127.0.0.1:1" }, b = { address = "127.0.0.1:2" }, c = {} }`

const topicX = "\n[[exchange]]\nname = 'x'\ntype = 'topic'\n"

func mustParse(t testing.TB, text string) *Topology {
	t.Helper()
	topology, problems := Parse("test.toml", []byte(text))
	if topology == nil {
		t.Fatalf("%v in\n%s", problems, text)
	}
	return topology
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func retail(t *testing.T) *Topology { return mustParse(t, readFile(t, "../configs/retail.toml")) }

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

var expectation = regexp.MustCompile(`#! ([^#]*)`)

// checkProblems wants exactly the problems that the text marks with "#! part of the message".
func checkProblems(t *testing.T, text string, problems []Problem) {
	t.Helper()
	byLine := map[int][]string{}
	for _, p := range problems {
		if byLine[p.Line] = append(byLine[p.Line], p.String()); p.Fix == "" {
			t.Errorf("no fix: %s", p)
		}
	}
	for i, line := range strings.Split(text, "\n") {
		wanted, got := expectation.FindAllStringSubmatch(line, -1), byLine[i+1]
		delete(byLine, i+1)
		same := len(got) == len(wanted)
		for _, want := range wanted {
			same = same && strings.Contains(strings.Join(got, "\n"), strings.TrimSpace(want[1]))
		}
		if !same {
			t.Errorf("line %d: %s\ngot: %s", i+1, line, strings.Join(got, "\n     "))
		}
	}
	equal(t, byLine, map[int][]string{})
}

func eachFile(t *testing.T, pattern string, check func(t *testing.T, text string)) {
	t.Helper()
	paths, err := filepath.Glob(pattern)
	if err != nil || len(paths) == 0 {
		t.Fatalf("no files match %s: %v", pattern, err)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) { check(t, readFile(t, path)) })
	}
}

func TestEveryErrorIsReportedAtOnceOnItsLine(t *testing.T) {
	eachFile(t, "testdata/errors/*.toml", func(t *testing.T, text string) {
		topology, problems := Parse("test.toml", []byte(text))
		equal(t, topology, nil)
		checkProblems(t, text, problems)
	})
}

func TestWarnings(t *testing.T) {
	eachFile(t, "testdata/warnings/*.toml", func(t *testing.T, text string) { checkProblems(t, text, mustParse(t, text).Warnings()) })
}

func TestExamplesCheckClean(t *testing.T) {
	eachFile(t, "../configs/*.toml", func(t *testing.T, text string) {
		topology := mustParse(t, text)
		equal(t, len(topology.Warnings()), 0)
		saved := mustParse(t, "\ufeff"+strings.ReplaceAll(text, "\n", "\r\n"))
		equal(t, string(saved.Source()), text)
		equal(t, Diff(topology, saved), []Change{})
	})
}

// The reference's blocks, one after another, make one network.
func TestReferenceChecksClean(t *testing.T) {
	blocks := regexp.MustCompile("(?s)```toml\n(.*?)```").FindAllStringSubmatch(readFile(t, "../docs/reference/topology.md"), -1)
	if len(blocks) == 0 {
		t.Fatal("the reference has no TOML")
	}
	text := ""
	for _, block := range blocks {
		text += block[1]
	}
	checkProblems(t, text, mustParse(t, text).Warnings())
}

func TestLoadNamesWhatItCannotRead(t *testing.T) {
	for _, path := range []string{filepath.Join(t.TempDir(), "größe.toml"), t.TempDir()} {
		if topology, problems := Load(path); topology != nil || !strings.HasPrefix(fmt.Sprint(problems), "["+path+":1: cannot read") {
			t.Errorf("got %v", problems)
		}
	}
}

func TestLimits(t *testing.T) {
	var globs strings.Builder
	for i := range network.MaxPatterns + 1 {
		fmt.Fprintf(&globs, "'[a%d]',", i)
	}
	for text, want := range map[string]string{
		`site = { "a{1..2000}" = {}, "b{1..49}" = {} }`:                               "more than 2048 sites",
		trio + strings.Repeat("\n[[link]]", maxEntries+1):                             "more than 4096 [[link]]",
		trio + "\n[[queue]]\nname = '" + strings.Repeat("q", 256) + "'":               "longer than 255 bytes",
		trio + "\n[[queue]]\nname = 'q'\nat = [" + globs.String() + "]":               "more than 1024 different globs",
		trio + "\n[[federation]]\nkeys = '" + strings.Repeat("k", 255) + "{site}'":    "more than 255 bytes",
		trio + "\n[[federation]]\nkeys = [" + strings.Repeat("'k',", maxKeys+1) + "]": "takes 1 to 1024",
		trio + "\n[[federation]]\nwhere = '" + strings.Repeat("a OR ", 1000) + "a'":   "the limit is 4096",
	} {
		if _, problems := Parse("test.toml", []byte(text)); !strings.Contains(fmt.Sprint(problems), want) {
			t.Errorf("want %q, got %.300s", want, fmt.Sprint(problems))
		}
	}
}

func TestSelect(t *testing.T) {
	topology := retail(t)
	names, err := topology.Select("role = ship", "shop-1?", "shop-{01..02}", "aurora")
	equal(t, fmt.Sprint(names, err), "[aurora shop-01 shop-02 shop-10 shop-11 shop-12] <nil>")
	_, err = topology.Select("london", "londn")
	equal(t, fmt.Sprint(err), `there is no site "londn"; did you mean "london"?`)
}

func TestNamesAreComparedComposed(t *testing.T) {
	site, found := mustParse(t, `network = "n"`+"\n"+`site."zu\u0308rich" = {}`).Site("zu\u0308rich")
	equal(t, found && site.Name == "zürich", true)
}

func FuzzParse(f *testing.F) {
	paths, _ := filepath.Glob("testdata/*/*.toml")
	for _, path := range append(paths, "../configs/retail.toml") {
		data, err := os.ReadFile(path)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		topology, problems := Parse("fuzz.toml", data)
		if equal(t, topology == nil, len(problems) > 0); topology == nil {
			return
		}
		first := topology.Sites()[0].Name
		topology.Warnings()
		for _, fanOut := range topology.SiteConfig(first).FanOuts {
			_, err := topology.Explain(Question{From: first, Vhost: fanOut.Vhost, Exchange: fanOut.Exchange})
			equal(t, err, nil)
		}
		checkSVG(t, topology)
		equal(t, Diff(topology, mustParse(t, string(topology.Source()))), []Change{})
	})
}
