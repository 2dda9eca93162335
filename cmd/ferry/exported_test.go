package main

import (
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite "+exportedFile)

const exportedFile = "testdata/exported.txt"

// hiddenLibraries must stay replaceable, so no public signature names their types.
var hiddenLibraries = []string{"github.com/quic-go", "github.com/hashicorp", "go.etcd.io"}

// TestExportedNames makes each change to the public API a visible line in a commit.
func TestExportedNames(t *testing.T) {
	api := surface{seen: map[*types.TypeName]bool{}}
	for _, pkg := range publicPackages(t) {
		for _, name := range pkg.Scope().Names() {
			if token.IsExported(name) {
				api.addObject(pkg.Scope().Lookup(name))
			}
		}
	}
	slices.Sort(api.lines)
	for _, line := range api.lines {
		if slices.ContainsFunc(hiddenLibraries, func(library string) bool { return strings.Contains(line, library) }) {
			t.Errorf("a public signature names a library that must stay hidden: %s", line)
		}
	}
	if *update {
		if err := os.WriteFile(exportedFile, []byte(strings.Join(api.lines, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	golden, err := os.ReadFile(exportedFile)
	if err != nil {
		t.Fatal(err)
	}
	promised := strings.FieldsFunc(string(golden), func(r rune) bool { return r == '\n' || r == '\r' })
	for _, line := range promised {
		if !slices.Contains(api.lines, line) {
			t.Errorf("promised, but gone or changed: %s", line)
		}
	}
	for _, line := range api.lines {
		if !slices.Contains(promised, line) {
			t.Errorf("newly exported: %s", line)
		}
	}
	if t.Failed() {
		t.Log("If that is meant, run: go test ./cmd/ferry -run TestExportedNames -update")
	}
}

// publicPackages loads the compiler's view of every package that another module could import.
func publicPackages(t *testing.T) (packages []*types.Package) {
	list := exec.Command("go", "list", "-export", "-deps", "-f", "{{if ne .Name \"main\"}}{{.ImportPath}} {{.Export}}{{end}}", "./...")
	list.Dir, list.Stderr = moduleRoot, t.Output()
	output, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	exports := map[string]string{}
	for line := range strings.Lines(string(output)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		exports[path] = file
	}
	loader := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	for path, file := range exports {
		if file == "" || !strings.HasPrefix(path, modulePrefix) || strings.Contains(path+"/", "/internal/") {
			continue
		}
		pkg, err := loader.Import(path)
		if err != nil {
			t.Fatal(err)
		}
		packages = append(packages, pkg)
	}
	return packages
}

// surface collects one line per promise. It follows signatures into internal
// packages, since the fields and methods of a type that leaks are promises too.
type surface struct {
	lines []string
	seen  map[*types.TypeName]bool
}

func (s *surface) add(format string, args ...any) {
	s.lines = append(s.lines, fmt.Sprintf(format, args...))
}

func (s *surface) addObject(object types.Object) {
	switch object := object.(type) {
	case *types.TypeName:
		s.addType(object)
	case *types.Const:
		s.add("%s const %s = %s", qualified(object), s.spell(object.Type()), object.Val().ExactString())
	case *types.Var:
		s.add("%s var %s", qualified(object), s.spell(object.Type()))
	default:
		s.add("%s %s", qualified(object), s.spell(object.Type()))
	}
}

func (s *surface) addType(object *types.TypeName) {
	if s.seen[object] || object.Pkg() == nil || !strings.HasPrefix(object.Pkg().Path(), modulePrefix) {
		return
	}
	s.seen[object] = true
	if object.IsAlias() {
		s.add("%s = %s", qualified(object), s.spell(types.Unalias(object.Type())))
		return
	}
	name, receiver := s.spell(object.Type()), types.Type(types.NewPointer(object.Type()))
	switch underlying := object.Type().Underlying().(type) {
	case *types.Struct:
		s.add("%s struct", name)
		for i := range underlying.NumFields() {
			if field := underlying.Field(i); field.Exported() {
				s.add("%s.%s %s", name, field.Name(), strings.TrimSpace(s.spell(field.Type())+" "+underlying.Tag(i)))
			} else if field.Embedded() {
				s.follow(field.Type())
			}
		}
	case *types.Interface:
		s.add("%s interface", name)
		receiver = object.Type()
	default:
		s.add("%s %s", name, s.spell(underlying))
	}
	for method := range types.NewMethodSet(receiver).Methods() {
		if method.Obj().Exported() {
			s.add("%s.%s%s", name, method.Obj().Name(), strings.TrimPrefix(s.spell(method.Type()), "func"))
		}
	}
}

// spell writes a type out, and adds the module's own types that it mentions.
func (s *surface) spell(t types.Type) string {
	s.follow(t)
	return types.TypeString(t, shortPath)
}

func (s *surface) follow(t types.Type) {
	switch t := t.(type) {
	case *types.Alias:
		s.addType(t.Obj())
	case *types.Named:
		s.addType(t.Obj())
		for argument := range t.TypeArgs().Types() {
			s.follow(argument)
		}
	case *types.Map:
		s.follow(t.Key())
		s.follow(t.Elem())
	case interface{ Elem() types.Type }:
		s.follow(t.Elem())
	case *types.Signature:
		for _, variable := range slices.AppendSeq(slices.Collect(t.Params().Variables()), t.Results().Variables()) {
			s.follow(variable.Type())
		}
	}
}

func shortPath(pkg *types.Package) string { return strings.TrimPrefix(pkg.Path(), modulePrefix) }

func qualified(object types.Object) string { return shortPath(object.Pkg()) + "." + object.Name() }
