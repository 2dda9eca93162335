package main

import (
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/spf13/cobra"
)

// passage is a line of prose or a code block, with the line on which its text starts.
type passage struct {
	line           int
	language, text string
}

// page is a Markdown file, split into what is code and what is not.
type page struct{ prose, blocks []passage }

type fault struct {
	line    int
	message string
}

var (
	codeSpan    = regexp.MustCompile("`([^`]+)`")
	linkTarget  = regexp.MustCompile(`\]\(([^)\s]+)[^)]*\)|^\[[^\]]+\]: +(\S+)|(?:src|href)="([^"]+)"`)
	heading     = regexp.MustCompile(`^#+ +(.*)`)
	notInAnchor = regexp.MustCompile(`\]\([^)]*\)|[^\pL\pN _-]`)
	// ferryLine finds the program where a shell would look for one: first in a command, after any variables and wrappers.
	ferryLine = regexp.MustCompile(`(?:^\s*(?:\$ )?|[|;&(] *|\bdocker exec (?:-\S+ )*\S+ )(?:(?:sudo(?: -u \S+)?|nice|time|exec|ip netns exec \S+|[A-Z_]+=\S*) +)*(?:[\w./]*/)?ferry +`)
	shellWord = regexp.MustCompile(`^ *(?:[^\s'"|;&<>()#]|'[^']*'|"[^"]*")(?:[^\s'"|;&<>()]|'[^']*'|"[^"]*")*`)
)

// TestManual checks every page's TOML, command lines and links. manual_toml_test.go says how fragments are completed.
func TestManual(t *testing.T) {
	t.Parallel()
	tree := os.DirFS(moduleRoot)
	pages, err := fs.Glob(tree, "docs/*/*.md")
	if err != nil || len(pages) == 0 {
		t.Fatalf("no pages: %v", err)
	}
	for _, name := range append(pages, "README.md", "CHANGELOG.md", "CONTRIBUTING.md") {
		for _, f := range pageFaults(t, tree, name) {
			t.Errorf("%s:%d: %s", name, f.line, f.message)
		}
	}
}

func TestManualCheckFindsPlantedFaults(t *testing.T) {
	t.Parallel()
	for text, line := range map[string]int{
		"    ferry statsu": 3,
		"```sh\ncat x | bin/ferry pub \\\n  --qeue jobs\n```": 4,
		"Run `ferry parked lisst`.":                           3,
		"    $ sudo -u ferry ferry run --amqp":                3,
		"[a](gone.md)":                                        3,
		"[a](page.md#titel)":                                  3,
		"```toml\n[[queue]]\nname = 'q'\nttl = 30\n```":       6,
		"```toml\n# node.toml\nampq = ':1'\n```":              5,
		"```toml\namqp = ':1'\ndurability = 'x'\n```":         5,
		"```toml\n[[fault]]\nstart = 5\nisolate = 'a'\n```":   5,
		"- a\n\n  ```toml\n  [[queue\n  ```":                  6,
	} {
		tree := fstest.MapFS{"page.md": {Data: []byte("# Title\n\n" + text + "\n\n[fine](#title)\n")}}
		if faults := pageFaults(t, tree, "page.md"); len(faults) != 1 || faults[0].line != line {
			t.Errorf("%q: want one fault on line %d, got %v", text, line, faults)
		}
	}
}

func TestExamplesInHelpAreRealCommands(t *testing.T) {
	for commands := []*cobra.Command{newRootCommand()}; len(commands) > 0; commands = append(commands[1:], commands[0].Commands()...) {
		for _, f := range commandFaults(passage{text: commands[0].Example}, true) {
			t.Errorf("%s --help: %s", commands[0].CommandPath(), f.message)
		}
	}
}

func pageFaults(t *testing.T, tree fs.FS, name string) (faults []fault) {
	p, err := readPage(tree, name)
	if err != nil {
		t.Fatal(err)
	}
	for _, block := range p.blocks {
		if block.language == "toml" {
			faults = append(faults, tomlFaults(t, block)...)
		} else {
			faults = append(faults, commandFaults(block, true)...)
		}
	}
	for _, line := range p.prose {
		for _, span := range codeSpan.FindAllStringSubmatch(line.text, -1) {
			if !strings.Contains(span[1], `\n`) { // bytes of a format, not a command
				faults = append(faults, commandFaults(passage{line: line.line, text: span[1]}, false)...)
			}
		}
		for _, link := range linkTarget.FindAllStringSubmatch(codeSpan.ReplaceAllString(line.text, ""), -1) {
			if err := followLink(tree, name, link[1]+link[2]+link[3]); err != nil {
				faults = append(faults, fault{line.line, err.Error()})
			}
		}
	}
	return faults
}

func readPage(tree fs.FS, name string) (p page, err error) {
	data, err := fs.ReadFile(tree, name)
	lines := strings.Split(strings.ReplaceAll(string(data), "\r\n", "\n"), "\n")
	for i := 0; i < len(lines); i++ {
		language, fenced := strings.CutPrefix(strings.TrimSpace(lines[i]), "```")
		start := i
		switch {
		case fenced:
			for i++; i < len(lines) && strings.TrimSpace(lines[i]) != "```"; {
				i++
			}
			p.blocks = append(p.blocks, passage{start + 2, language, strings.Join(lines[start+1:i], "\n")})
		case strings.HasPrefix(lines[i], "    ") && (i == 0 || lines[i-1] == ""):
			for i+1 < len(lines) && strings.HasPrefix(lines[i+1], "    ") {
				i++
			}
			p.blocks = append(p.blocks, passage{line: start + 1, text: strings.Join(lines[start:i+1], "\n")})
		default:
			p.prose = append(p.prose, passage{line: i + 1, text: lines[i]})
		}
	}
	return p, err
}

func followLink(tree fs.FS, from, target string) error {
	link, err := url.Parse(target)
	if err != nil || link.Scheme != "" {
		return err
	}
	name := from
	if link.Path != "" {
		name = path.Join(path.Dir(from), link.Path)
	}
	if _, err := fs.Stat(tree, name); err != nil || link.Fragment == "" || path.Ext(name) != ".md" {
		return err
	}
	p, err := readPage(tree, name)
	seen := map[string]int{}
	for _, line := range p.prose {
		if title := heading.FindStringSubmatch(line.text); title != nil {
			anchor := strings.ReplaceAll(strings.ToLower(notInAnchor.ReplaceAllString(title[1], "")), " ", "-")
			if link.Fragment == anchor || seen[anchor] > 0 && link.Fragment == fmt.Sprint(anchor, "-", seen[anchor]) {
				return err
			}
			seen[anchor]++
		}
	}
	return fmt.Errorf("%s has no heading #%s", name, link.Fragment)
}

// logicalLines joins each line that ends in a backslash to the next.
func logicalLines(block passage) (lines []passage) {
	for i, text := range strings.Split(block.text, "\n") {
		if last := len(lines) - 1; last >= 0 && strings.HasSuffix(lines[last].text, `\`) {
			lines[last].text = strings.TrimSuffix(lines[last].text, `\`) + text
		} else {
			lines = append(lines, passage{line: block.line + i, text: text})
		}
	}
	return lines
}

// commandFaults checks each use of ferry. Only a whole command line, unlike a mention in prose, must give its flags values.
func commandFaults(block passage, whole bool) (faults []fault) {
	for _, line := range logicalLines(block) {
		for _, found := range ferryLine.FindAllStringIndex(line.text, -1) {
			var words []string
			for rest := line.text[found[1]:]; shellWord.MatchString(rest); rest = rest[len(shellWord.FindString(rest)):] {
				words = append(words, strings.Trim(shellWord.FindString(rest), " []"))
			}
			if err := checkCommand(words, whole); err != nil {
				faults = append(faults, fault{line.line, fmt.Sprintf("ferry %s: %v", strings.Join(words, " "), err)})
			}
		}
	}
	return faults
}

func checkCommand(words []string, whole bool) error {
	root := newRootCommand()
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	command, rest, err := root.Find(words)
	if err != nil {
		return err
	}
	command.InitDefaultHelpFlag()
	command.InitDefaultVersionFlag()
	var args []string
	for i := 0; i < len(rest); i++ {
		name, isFlag := strings.CutPrefix(rest[i], "--")
		name, _, hasValue := strings.Cut(name, "=")
		switch flag := command.Flag(name); {
		case rest[i] == "--":
			return nil
		case !isFlag && len(name) == 2 && name[0] == '-' && command.Flags().ShorthandLookup(name[1:]) == nil, isFlag && flag == nil:
			return fmt.Errorf("there is no flag %s", rest[i])
		case !isFlag:
			args = append(args, rest[i])
		case !hasValue && flag.NoOptDefVal == "":
			if i++; whole && i == len(rest) {
				return fmt.Errorf("--%s lacks its value", name)
			}
		}
	}
	if command.HasSubCommands() && len(args) > 0 && !strings.Contains(command.Use, " ") {
		return fmt.Errorf("%s has no command %q", command.CommandPath(), args[0])
	}
	return nil
}

func contentsOf(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}
