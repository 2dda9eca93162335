package topology

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/ferrymq/ferry/topology/password"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

// filePrefix begins a password_hash that names a file of NAME:HASH lines, which can stay out of version control.
const filePrefix = "file:"

func (u *userRule) passwordFile() (name string, named bool) {
	if len(u.hashes) != 1 {
		return "", false
	}
	return strings.CutPrefix(u.hashes[0], filePrefix)
}

// readPasswordFiles returns the topology as if the hashes that it names had been written in it.
// A file that is absent is left for unreadPasswordFile, so that a topology can be checked without its secrets.
func (t *Topology) readPasswordFiles() (*Topology, []Problem) {
	var problems []Problem
	files, replacements := map[string]map[string][]string{}, map[string][]string{}
	for _, rule := range t.users {
		name, named := rule.passwordFile()
		if !named {
			continue
		}
		path := name
		if !filepath.IsAbs(path) {
			path = filepath.Join(filepath.Dir(t.file), name)
		}
		if _, read := files[path]; !read {
			var found []Problem
			files[path], found = readPasswordFile(path)
			problems = append(problems, found...)
		}
		replacement := ""
		if hashes := files[path][rule.name]; len(hashes) > 0 {
			replacement = hashesAsTOML(hashes...)
		} else if files[path] != nil {
			problems = append(problems, Problem{File: t.file, Line: rule.line, Message: fmt.Sprintf("%s has no hash for user %s", name, quote(rule.name)),
				Fix: `add a line with the name, ":" and what "ferry passwd" prints`})
		}
		replacements[rule.hashes[0]] = append(replacements[rule.hashes[0]], replacement)
	}
	if len(problems) > 0 {
		return nil, problems
	} else if len(files) == 0 {
		return t, nil
	}
	// The entries and their strings come in the same order, unless the same text serves as some other value too.
	source := rewriteText(t.source, func(text string) (next string) {
		if waiting, named := replacements[text]; len(waiting) > 0 {
			next, replacements[text] = waiting[0], waiting[1:]
		} else if named {
			problems = []Problem{{File: t.file, Message: quote(text) + " names a password file, and is used as another value too", Fix: "rename the file"}}
		}
		return next
	})
	if len(problems) > 0 {
		return nil, problems
	}
	return Parse(t.file, source)
}

// readPasswordFile returns hashes by user, or nil if the file is absent or has mistakes. No problem repeats a line.
func readPasswordFile(path string) (hashes map[string][]string, problems []Problem) {
	data, err := tomlfile.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, []Problem{{File: path, Message: "cannot read the password file: " + err.Error()}}
	}
	return parsePasswordFile(path, data)
}

func parsePasswordFile(path string, data []byte) (hashes map[string][]string, problems []Problem) {
	text, ok := tomlfile.ToUTF8(data)
	if !ok {
		return nil, []Problem{{File: path, Message: "the password file is not text", Fix: "save it as UTF-8"}}
	}
	hashes = map[string][]string{}
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text)), "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		name, hash, _ := strings.Cut(line, ":")
		name, hash = norm.NFC.String(strings.TrimSpace(name)), strings.TrimSpace(hash)
		switch err := password.Check(hash); {
		case err != nil:
			return nil, []Problem{{File: path, Line: i + 1, Message: `the text after ":" ` + err.Error(), Fix: `write a user's name, ":" and what "ferry passwd" prints`}}
		case slices.Contains(hashes[name], hash):
		case len(hashes[name]) == maxHashes:
			return nil, []Problem{{File: path, Line: i + 1, Message: "this is a user's third hash", Fix: "keep the new one and the one that it replaces"}}
		default:
			hashes[name] = append(hashes[name], hash)
		}
	}
	return hashes, nil
}

// unreadPasswordFile is the error of signing or planning without a file that the topology names.
func (t *Topology) unreadPasswordFile() error {
	for _, rule := range t.users {
		if name, named := rule.passwordFile(); named {
			return fmt.Errorf("%s:%d: the password file %s is missing; put it beside the topology", t.file, rule.line, quote(name))
		}
	}
	return nil
}

func (a *linter) checkPasswordFiles() {
	warned := map[string]bool{}
	for _, rule := range a.users {
		if name, named := rule.passwordFile(); named && !warned[name] {
			warned[name] = true
			a.warn(rule.line, "the password file "+quote(name)+" is missing", `"ferry init", "plan" and "apply" need it beside the topology`)
		}
	}
}
