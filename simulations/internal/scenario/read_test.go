package scenario

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/wan"
)

const pair = `network = "pair"
site.hub.address = "hub.example:7400"
site.edge = {}
exchange = [{ name = "events", type = "topic" }]
queue = [{ name = "inbox", at = "hub", bind = [{ exchange = "events", key = "a.*" }] }]
federation = [{ exchange = "events", from = "edge", to = "hub" }]
`

const head = "topology = \"pair.toml\"\nduration = \"1h\"\n"

func files(scenario string) ReadFile {
	return func(path string) ([]byte, error) {
		text, ok := map[string]string{"s.toml": scenario, "pair.toml": pair, "bad.toml": "network = 1"}[path]
		if !ok {
			return nil, fs.ErrNotExist
		}
		return []byte(text), nil
	}
}

func TestMistakesNameFileAndLine(t *testing.T) {
	for text, want := range map[string]string{
		head + "durration = 1":                                             `s.toml:3: .*"duration"`,
		head + "[[wan]]\nloss = 1":                                         "s.toml:4: .*percentage",
		head + "[[wan]]\nloss = \"NaN%\"":                                  "s.toml:4: .*percentage",
		head + "[[wan]]\nrtt = 80":                                         "s.toml:4: ",
		head + "[[wan]]\nrtt = \"1s\"\nbetween = [\"hub\"]":                "s.toml:5: .*two site sets",
		head + "[[fault]]\nisolate = \"hob\"":                              `s.toml:4: .*"hub"`,
		head + "[[fault]]\nisolate = \"hub\"\ncrash = \"hub\"":             "s.toml:3: .*exactly one",
		head + "[[fault]]\nisolate = \"hub\"\nevery = \"1s\"":              "s.toml:5: .*no effect",
		head + "[[fault]]\ncrash = \"hub\"\nstart = \"2h\"":                "s.toml:5: .*after the run",
		head + "[[fault]]\npartition = [\"*\", \"hub\"]":                   "s.toml:4: .*two groups",
		head + "[[fault]]\nat = \"hub\"\napply = \"bad.toml\"":             "bad.toml:1: ",
		head + "[[consume]]\nqueue = \"inbux\"":                            `s.toml:4: .*"inbox"`,
		head + "[[consume]]\nat = \"edge\"\nqueue = \"inbox\"":             "s.toml:5: .*at edge",
		head + "[[publish]]\nexchange = \"events\"":                        "s.toml:3: .*rate",
		head + "[[publish]]\nexchange = \"events\"\nrate = \"9999/s\"":     "s.toml:3: .*the most",
		head + "[[publish]]\nexchange = \"events\"\ncount = 1\nkeys = 5":   "s.toml:3: .*go together",
		head + "[[publish]]\nqueue = \"inbox\"\ncount = 1\nheaders.a = {}": "s.toml:6: .*not a header",
		head + "[expect]\nheld = { min = 2, max = 1 }":                     "s.toml:4: ",
		"duration = \"1h\"\ntopology = \"gone.toml\"":                      "s.toml:2: .*does not exist",
	} {
		_, err := Read("s.toml", files(text))
		prefix, part, _ := strings.Cut(want, ".*")
		if !errors.As(err, new(Problems)) || !strings.Contains(err.Error(), prefix) || !strings.Contains(err.Error(), part) {
			t.Errorf("%s\ngot %v\nwant %s", text, err, want)
		}
	}
}

func TestLaterEntryOverridesOnlyWhatItNames(t *testing.T) {
	s, err := Read("s.toml", files(head+"[[wan]]\nrtt = \"1s\"\nloss = \"1%\"\n[[wan]]\nfrom = \"edge\"\nloss = \"50%\""))
	if err != nil {
		t.Fatal(err)
	}
	network := wan.New(1)
	for _, rule := range s.WAN {
		network.Add(rule)
	}
	if up, down := network.Conditions("edge", "hub"), network.Conditions("hub", "edge"); up.RTT != time.Second || up.Loss != 0.5 || down.Loss != 0.01 {
		t.Errorf("up %+v, down %+v", up, down)
	}
	if s.Machines["hub"].NATTimeout != 0 || s.Machines["edge"].NATTimeout == 0 {
		t.Errorf("want only the site without an address behind NAT: %+v", s.Machines)
	}
}

func TestSeedRepeatsTheFaults(t *testing.T) {
	s, err := Read("s.toml", files(head+"[[random_faults]]\ncount = 50\nstart = \"10m\""))
	if err != nil {
		t.Fatal(err)
	}
	draw := func(seed uint64) (faults []string) {
		for _, fault := range s.Timetable(seed) {
			if fault.Start < 10*time.Minute || fault.End() > time.Hour || fault.Kind == Wipe {
				t.Errorf("drew %v in %+v", fault, fault.Window)
			}
			faults = append(faults, fmt.Sprint(fault, fault.Window))
		}
		return faults
	}
	if first := draw(1); len(first) != 50 || !slices.Equal(first, draw(1)) || slices.Equal(first, draw(2)) {
		t.Error("want the same faults from the same seed only")
	}
}

func TestFirstLook(t *testing.T) {
	if _, err := Read("pair.toml", files("")); !errors.Is(err, ErrIsTopology) {
		t.Fatal(err)
	}
	s, err := FirstLook("pair.toml", files(""), []string{"hub"}, 6*time.Hour)
	if err != nil {
		t.Fatal(err)
	}
	if len(s.Publishers) != 1 || s.Publishers[0].Key != "a.any" || len(s.Consumers) != 1 || s.Faults[0].For != 6*time.Hour || s.Faults[0].End() >= s.Duration {
		t.Errorf("%+v", s)
	}
}
