package status

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

const root = "../../.."

// raised finds the codes that the product raises: the first argument of any function called
// Raise, problem or report, and the Code of any Problem. Each is a literal or a constant.
func raised(t *testing.T) map[string]bool {
	codes, constants := map[string]bool{}, map[string]string{}
	var named []string
	visit := func(dir string, node ast.Node) {
		var code ast.Expr
		switch n := node.(type) {
		case *ast.ValueSpec:
			for i, value := range n.Values {
				if text, ok := value.(*ast.BasicLit); ok {
					constants[dir+"."+n.Names[i].Name] = text.Value
				}
			}
		case *ast.CallExpr:
			callee := n.Fun
			if method, ok := callee.(*ast.SelectorExpr); ok {
				callee = method.Sel
			}
			if name, ok := callee.(*ast.Ident); ok && (name.Name == "Raise" || name.Name == "problem" || name.Name == "report") && len(n.Args) > 1 {
				code = n.Args[0]
			}
		case *ast.KeyValueExpr:
			if key, ok := n.Key.(*ast.Ident); ok && key.Name == "Code" {
				code = n.Value
			}
		}
		switch code := code.(type) {
		case *ast.BasicLit:
			constants[code.Value], named = code.Value, append(named, code.Value)
		case *ast.Ident:
			named = append(named, dir+"."+code.Name)
		case *ast.SelectorExpr:
			named = append(named, filepath.Join(root, "node/internal/status")+"."+code.Sel.Name)
		}
	}
	for _, path := range sources(t) {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			visit(filepath.Dir(path), node)
		}
	}
	for _, name := range named {
		if code, err := strconv.Unquote(constants[name]); err == nil {
			codes[code] = true
		}
	}
	return codes
}

func TestTheCatalogueTheCodeAndTheManualAgree(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(root, "docs/reference/problems.md"))
	if err != nil {
		t.Fatal(err)
	}
	// The manual may make a link of some of the words.
	codes, manual := raised(t), regexp.MustCompile(`\[([^]]+)\]\([^)]+\)`).ReplaceAllString(string(page), "$1")
	for _, kind := range All() {
		if !codes[string(kind.Code)] {
			t.Errorf("nothing raises %q, or it is in the catalogue twice", kind.Code)
		}
		delete(codes, string(kind.Code))
		if row := fmt.Sprintf("| `%s` | %s | %s | %s |", kind.Code, kind.Severity, kind.Means, kind.Do); !strings.Contains(manual, row) {
			t.Errorf("docs/reference/problems.md lacks the row\n%s", row)
		}
	}
	for code := range codes {
		t.Errorf("%q is raised, and is not in catalogue.go", code)
	}
	if rows := strings.Count(manual, "` | "+Critical+" |") + strings.Count(manual, "` | "+Warning+" |"); rows > len(All()) {
		t.Errorf("docs/reference/problems.md has %d codes, and the catalogue %d", rows, len(All()))
	}
}

// A count may be 1, so it gets its noun from a function.
func TestNoProblemOrPlanFixesAPlural(t *testing.T) {
	fixed := regexp.MustCompile(`(Raise|problem|strand|note)\(.*%d (parked |retained )?(messages|values|files|signals|are|were)\b.*|.*%d messages were.*`)
	for _, path := range sources(t) {
		source, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, line := range fixed.FindAll(source, -1) {
			t.Errorf("%s: %s", path, line)
		}
	}
}

// sources lists the Go files that may name or raise a problem.
func sources(t *testing.T) (paths []string) {
	for _, dir := range []string{"node/internal/status", "node/internal/admin", "federation"} {
		err := filepath.WalkDir(filepath.Join(root, dir), func(path string, _ fs.DirEntry, err error) error {
			if strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go") {
				paths = append(paths, path)
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	return paths
}
