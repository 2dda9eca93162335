package mesh

import (
	"os"
	"testing"
	"time"
)

// TestFleetOf300 is a measurement, and too slow for every run.
func TestFleetOf300(t *testing.T) {
	if os.Getenv("FERRY_SCALE") == "" {
		t.Skip("set FERRY_SCALE=1 to run 300 sites")
	}
	held, known := spreadAcross(t, 297, 10*time.Minute)
	t.Logf("a version was held everywhere after %s, and known to be after %s", held, known)
}
