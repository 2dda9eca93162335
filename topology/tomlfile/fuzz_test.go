package tomlfile

import "testing"

func FuzzUnits(f *testing.F) {
	for _, seed := range []string{"1h30m", "2.5 GiB", "10 Mbit/s", "1/10s", "1/0s", "1.000MB", "1,5s", "99999999999999999999w"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for kind, read := range map[string]func(Value) (float64, bool){
			"duration":  func(v Value) (float64, bool) { n, ok := v.Duration(); return float64(n), ok },
			"size":      func(v Value) (float64, bool) { n, ok := v.Size(); return float64(n), ok },
			"bandwidth": func(v Value) (float64, bool) { n, ok := v.Bandwidth(); return float64(n), ok },
			"rate":      Value.Rate,
		} {
			document := Decode([]byte("key = 1"))
			value := document.Root().Get("key")
			value.raw = text
			n, ok := read(value)
			if inRange := n >= 0 && n <= 1<<62; !inRange || ok != (len(document.Problems()) == 0) {
				t.Errorf("as a %s: %v, %t, %v", kind, n, ok, document.Problems())
			}
		}
	})
}
