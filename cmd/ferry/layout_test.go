package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"
)

const (
	modulePrefix = "github.com/ferrymq/ferry/"
	moduleRoot   = "../.."
)

// roomLevels orders the top-level folders of code. A room imports only rooms of a lower level.
var roomLevels = map[string]int{"cmd": 4, "simulations": 3, "node": 2, "federation": 1, "topology": 0, "store": 0}

var (
	frontEnds = []string{"node/internal/frontend", "node/internal/admin"}
	// addressParsers are the parts of package net that touch no network.
	addressParsers = []string{"SplitHostPort", "JoinHostPort", "ParseIP", "IP", "AddrError"}
)

func TestLayout(t *testing.T) {
	for _, fault := range layoutFaults(t, os.DirFS(moduleRoot)) {
		t.Error(fault)
	}
}

func TestLayoutCheckFindsPlantedFaults(t *testing.T) {
	for name, source := range map[string]string{
		"store/up.go":                  `import "` + modulePrefix + `node"`,
		"store/sideways_test.go":       `import "` + modulePrefix + `topology/match"`,
		"node/internal/broker/core.go": `import "` + modulePrefix + `node/internal/frontend/amqp091/wire"`,
		"node/peer.go":                 `import "github.com/nats-io/nats.go"`,
		"node/internal/util/things.go": ``,
		"topology/spawn.go":            `func f() { go f() }`,
		"topology/dial.go":             `import "net"; var _ = net.Dial`,
		"topology/fetch.go":            `import "net/http"`,
		"configs/files.go":             `import "os"; var _ = os.Args`,
		"configs/more.go":              ``,
		"tools/stray.go":               ``,
	} {
		tree := fstest.MapFS{name: {Data: []byte("package p; " + source)}}
		if faults := layoutFaults(t, tree); len(faults) != 1 {
			t.Errorf("%s: want one fault, got %q", name, faults)
		}
	}
}

// layoutFaults reads every Go file, whatever its build tags, and tests too.
func layoutFaults(t *testing.T, tree fs.FS) (faults []string) {
	t.Helper()
	err := fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && (name == "bin" || entry.Name()[0] == '.' || entry.Name() == "testdata"):
			return fs.SkipDir
		case entry.IsDir() || path.Ext(name) != ".go":
			return nil
		}
		source, err := fs.ReadFile(tree, name)
		if err != nil {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for _, fault := range fileFaults(name, file) {
			faults = append(faults, name+": "+fault)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return faults
}

func fileFaults(name string, file *ast.File) (faults []string) {
	room, _, _ := strings.Cut(name, "/")
	// go:embed cannot reach out of its own folder, so configs has one file, which does nothing else.
	if name == "configs/files.go" && len(file.Decls) == 2 && len(file.Imports) == 1 && file.Imports[0].Path.Value == `"embed"` {
		return nil
	}
	if _, known := roomLevels[room]; !known {
		return []string{"code belongs in one of the rooms, not in a new top-level folder"}
	}
	if folder := path.Base(path.Dir(name)); folder == "util" || folder == "common" {
		faults = append(faults, "name the package for what it does")
	}
	for _, spec := range file.Imports {
		imported, _ := strconv.Unquote(spec.Path.Value)
		if reason := importFault(name, imported); reason != "" {
			faults = append(faults, fmt.Sprintf("imports %s, but %s", imported, reason))
		}
	}
	if isTopologyProduct(name) {
		faults = append(faults, impurities(file)...)
	}
	return faults
}

func importFault(name, imported string) string {
	room, _, _ := strings.Cut(name, "/")
	local, isLocal := strings.CutPrefix(imported, modulePrefix)
	importedRoom, _, _ := strings.Cut(local, "/")
	isFrontEnd := slices.ContainsFunc(frontEnds, func(folder string) bool { return within(local, folder) })
	switch {
	case isLocal && importedRoom != room && roomLevels[importedRoom] >= roomLevels[room]:
		return "imports run cmd, simulations, node, federation, then topology and store, and never back"
	case within(name, "node/internal/broker") && isFrontEnd:
		return "the broker core knows no front end"
	case within(imported, "github.com/nats-io") && !within(name, "simulations/bench"):
		return "only the benchmark may link NATS"
	case isTopologyProduct(name) && (within(imported, "net/http") || imported == "crypto/tls"):
		return "topology uses no network"
	}
	return ""
}

func impurities(file *ast.File) (faults []string) {
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.GoStmt:
			faults = append(faults, "topology starts no goroutines")
		case *ast.SelectorExpr:
			if owner, ok := node.X.(*ast.Ident); ok && owner.Name == "net" && !slices.Contains(addressParsers, node.Sel.Name) {
				faults = append(faults, "topology uses no network, but this uses net."+node.Sel.Name)
			}
		}
		return true
	})
	return faults
}

func isTopologyProduct(name string) bool {
	return within(name, "topology") && !strings.HasSuffix(name, "_test.go")
}

func within(name, folder string) bool {
	return name == folder || strings.HasPrefix(name, folder+"/")
}
