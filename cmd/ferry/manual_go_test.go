package main

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// The Go names that the manual shows are promises. Each block is compiled as the body of a function.
func TestTheManualsGoCompiles(t *testing.T) {
	var blocks []string
	err := fs.WalkDir(os.DirFS(moduleRoot), "docs", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(name) != ".md" {
			return err
		}
		page, err := os.ReadFile(filepath.Join(moduleRoot, name))
		for _, block := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(string(page), -1) {
			blocks = append(blocks, fmt.Sprintf("func _(dir string) (err error) {\n%sreturn err\n}\n", block[1]))
		}
		return err
	})
	if err != nil || len(blocks) == 0 {
		t.Fatalf("found %d blocks of Go: %v", len(blocks), err)
	}
	source := `package manual
import ("log/slog"; amqp "github.com/rabbitmq/amqp091-go"; "github.com/ferrymq/ferry/node")
` + strings.Join(blocks, "")
	file := filepath.Join(t.TempDir(), "manual.go")
	if err := os.WriteFile(file, []byte(source), 0o644); err != nil {
		t.Fatal(err)
	}
	if out, err := exec.Command("go", "build", file).CombinedOutput(); err != nil {
		t.Errorf("%s\n%s", out, source)
	}
}
