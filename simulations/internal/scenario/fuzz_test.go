package scenario

import (
	"os"
	"path/filepath"
	"testing"
)

func FuzzRead(f *testing.F) {
	const folder = "../../scenarios"
	f.Add([]byte(head + "[[wan]]\nloss = \"1%\"\n[[fault]]\nisolate = \"hub\"\nstart = \"1m\"\n"))
	ready := map[string][]byte{"pair.toml": []byte(pair)}
	for _, pattern := range []string{"*.toml", "*/*.toml"} {
		paths, _ := filepath.Glob(filepath.Join(folder, pattern))
		for _, path := range paths {
			data, err := os.ReadFile(path)
			if err != nil {
				f.Fatal(err)
			}
			if ready[filepath.Base(path)] = data; pattern == "*.toml" {
				f.Add(data)
			}
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		read, err := Read("fuzz.toml", func(path string) ([]byte, error) {
			if path == "fuzz.toml" {
				return data, nil
			} else if text, ok := ready[filepath.Base(path)]; ok {
				return text, nil
			}
			return nil, os.ErrNotExist
		})
		if (read == nil) == (err == nil) || err != nil && err.Error() == "" {
			t.Errorf("got %v and %v", read, err)
		}
	})
}
