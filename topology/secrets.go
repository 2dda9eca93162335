package topology

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/ferrymq/ferry/topology/internal/account"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

// readPasswordFiles returns the topology as if the hashes that it names had been written in it.
// A file that is absent is left for unreadPasswordFile, so that a topology can be checked without its secrets.
func (t *Topology) readPasswordFiles() (*Topology, []Problem) {
	var problems []Problem
	files, replacements := map[string]map[string][]string{}, map[string][]string{}
	for _, rule := range t.users {
		name, named := rule.PasswordFile()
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
		if hashes := files[path][rule.Name]; len(hashes) > 0 {
			replacement = account.HashesAsTOML(hashes...)
		} else if files[path] != nil {
			problems = append(problems, Problem{File: t.file, Line: rule.Line, Message: fmt.Sprintf("%s has no hash for user %s", name, quote(rule.Name)),
				Fix: `add a line with the name, ":" and what "ferry passwd" prints`})
		}
		replacements[rule.Hashes[0]] = append(replacements[rule.Hashes[0]], replacement)
	}
	if len(problems) > 0 {
		return nil, problems
	} else if len(files) == 0 {
		return t, nil
	}
	// The entries and their strings come in the same order, unless the same text serves as some other value too.
	source := account.RewriteText(t.source, func(text string) (next string) {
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
	hashes, p := account.ParsePasswordFile(data)
	if p != nil {
		return nil, []Problem{{File: path, Line: p.Line, Message: p.Message, Fix: p.Fix}}
	}
	return hashes, nil
}

// unreadPasswordFile is the error of signing or planning without a file that the topology names.
func (t *Topology) unreadPasswordFile() error {
	for _, rule := range t.users {
		if name, named := rule.PasswordFile(); named {
			return fmt.Errorf("%s:%d: the password file %s is missing; put it beside the topology", t.file, rule.Line, quote(name))
		}
	}
	return nil
}

// RedactSource puts marks in place of the password hashes of a topology file, and returns the hashes by their marks.
func RedactSource(source []byte) (redacted []byte, hashes map[string]string) {
	return account.RedactSource(source)
}

// Redacted returns the source with marks in place of its password hashes, which is all that a node needs for a plan.
func (t *Topology) Redacted() ([]byte, error) {
	source, _ := RedactSource(t.source)
	return source, t.unreadPasswordFile()
}

// Reveal returns the topology with every password hash in place, given those of its marks.
func (t *Topology) Reveal(hashes map[string]string) (*Topology, error) {
	if err := t.unreadPasswordFile(); err != nil {
		return nil, err
	}
	marked := false
	for _, rule := range t.users {
		for _, hash := range rule.Hashes {
			if isMark := account.IsMark(hash); isMark && hashes[hash] == "" {
				return nil, fmt.Errorf("%s:%d: the password hash of user %s is sealed, and this operator's folder cannot open it; give the hash itself", t.file, rule.Line, quote(rule.Name))
			} else if isMark {
				marked = true
			}
		}
	}
	if !marked {
		return t, nil
	}
	revealed, problems := ParseSigned(t.file, account.RewriteText(t.source, func(text string) string {
		if hashes[text] == "" {
			return ""
		}
		return account.HashesAsTOML(hashes[text])
	}))
	if revealed == nil {
		return nil, errors.New(problems[0].String())
	}
	return revealed, nil
}
