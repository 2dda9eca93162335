package override

import (
	"encoding/json"
	"math/rand/v2"
	"testing"
	"time"
)

// The two clocks are a day apart, and words cross, come late or are lost.
func TestTheEndsAgreeOnceTheyHaveSpoken(t *testing.T) {
	t.Parallel()
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		var ends [2]Link
		clocks, last := [2]time.Duration{time.Hour, 25 * time.Hour}, uint64(0)
		speak := func(from int) {
			if err := ends[1-from].Merge(ends[from].Encode(clocks[from]), clocks[1-from]); err != nil {
				t.Fatal(err)
			}
		}
		for id := uint64(1); id <= 12; id++ {
			switch end := random.IntN(2); random.IntN(3) {
			case 0:
				ends[end].Pause.Replace(Override{ID: id, Until: clocks[end] + time.Duration(id)*time.Minute})
				last = id
			case 1:
				ends[end].Pause.Replace(Override{})
				last = 0
			default:
				speak(end)
			}
		}
		speak(0)
		speak(1)
		a, _ := ends[0].Pause.InForce(clocks[0])
		b, _ := ends[1].Pause.InForce(clocks[1])
		if a.ID != b.ID || last != 0 && a.ID != last {
			t.Fatalf("seed %d: the ends obey orders %d and %d; the last was %d", seed, a.ID, b.ID, last)
		}
	}
}

func TestWhatIsStoredAndToldStaysTheSame(t *testing.T) {
	t.Parallel()
	link := Link{Pause: State{Lifted: Override{ID: 3, Until: 5e9}}, Cap: State{Mine: Override{7, 9e9, 8000}, Theirs: Override{9, 2e9, 9000}}}
	stored, _ := json.Marshal(link)
	if want := `{"pause":{"lifted":{"id":3,"until_ns":5000000000}},"cap":{"mine":{"id":7,"until_ns":9000000000,"bits_per_second":8000},` +
		`"theirs":{"id":9,"until_ns":2000000000,"bits_per_second":9000}}}`; string(stored) != want {
		t.Errorf("stored %s", stored)
	}
	if encoded := link.Encode(time.Second); string(encoded) != `{"pause":{"lifted":3},"cap":{"id":7,"left_ms":8000,"bits_per_second":8000}}` {
		t.Errorf("told %s", encoded)
	}
}

func FuzzHear(f *testing.F) {
	f.Add([]byte(`{"pause":{"id":1,"left_ms":9223372036854775807},"cap":{"id":7,"left_ms":8000,"bits_per_second":8000}}`))
	f.Add([]byte(`{"cap":{"id":7,"left_ms":1,"bits_per_second":-1}}`))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		var link Link
		_ = link.Merge(encoded, time.Hour) // a refusal must leave it sound too
		if limit, _ := link.Cap.InForce(time.Hour); limit.ID != 0 && limit.BitsPerSecond < LeastBitsPerSecond {
			t.Fatalf("capped at %d", limit.BitsPerSecond)
		}
		if link.Expire(time.Hour + Longest); link != (Link{}) {
			t.Fatalf("%+v outlasts the longest order", link)
		}
	})
}
