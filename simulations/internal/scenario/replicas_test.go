package scenario

import (
	"strings"
	"testing"
)

func overReplicas(text string) (*Scenario, error) {
	return Read("s.toml", func(path string) ([]byte, error) {
		return []byte(map[string]string{
			"s.toml":      "topology = \"three.toml\"\nduration = \"1h\"\n" + text,
			"three.toml":  `network = "n"` + "\n" + `site = { hq.replicas = { a = "a.example:1", b = "b.example:1", c = "c.example:1" }, shop = {} }`,
			"single.toml": `network = "n"` + "\n" + `site = { hq.address = "a.example:1", shop = {} }`,
		}[path]), nil
	})
}

func TestMistakesAboutReplicas(t *testing.T) {
	for text, want := range map[string]string{
		`fault = [{ crash = "hq", replica = "d" }]`:                      `cannot be "d"`,
		`fault = [{ crash = "*", replica = "leader" }]`:                  "shop has no replicas",
		`fault = [{ crash = "hq", replica = [] }]`:                       "names no replica",
		`fault = [{ split = "hq" }]`:                                     `has no "replica"`,
		`fault = [{ cut = ["hq", "shop"], replica = "a" }]`:              "no effect",
		`fault = [{ clone = "hq" }]`:                                     "cannot be cloned",
		`fault = [{ apply = "single.toml", at = "hq" }]`:                 "changes the replicas of hq",
		`machine = [{ nat = true }]`:                                     "hq has replicas",
		`random_faults = [{ count = 1, at = "hq", replica = "leeder" }]`: `"leader"`,
	} {
		if _, err := overReplicas(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngot %v\nwant %s", text, err, want)
		}
	}
}

func TestRandomFaultsStrikeReplicasAndWholeSitesButWipeOneReplicaAtMost(t *testing.T) {
	s, err := overReplicas(`random_faults = [{ count = 200, kinds = ["isolate", "power_cut", "wipe", "clone"] }]`)
	if err != nil {
		t.Fatal(err)
	}
	drawn := map[string]int{}
	for _, fault := range s.Timetable(1) {
		drawn[fault.String()]++
	}
	for _, want := range []string{"power cut hq", "power cut hq (leader)", "split hq (leader)", "isolate hq (follower)", "clone shop"} {
		if drawn[want] == 0 {
			t.Errorf("no %q among %v", want, drawn)
		}
	}
	if drawn["wipe hq (leader)"]+drawn["wipe hq (follower)"] != 1 || drawn["clone hq"] > 0 {
		t.Errorf("drew %v", drawn)
	}
}
