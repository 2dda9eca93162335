package generate

import (
	"testing"

	"github.com/ferrymq/ferry/simulations/internal/scenario"
)

func TestEverySeedGivesAValidScenario(t *testing.T) {
	for seed := range uint64(300) {
		files := Files(seed, seed%2 == 0)
		if _, err := scenario.Read(ScenarioFile, func(name string) ([]byte, error) { return files[name], nil }); err != nil {
			t.Fatalf("seed %d: %v\n%s\n%s", seed, err, files[TopologyFile], files[ScenarioFile])
		}
	}
}
