package account

import (
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/ferrymq/ferry/topology/password"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

// filePrefix begins a password_hash that names a file of NAME:HASH lines, which can stay out of version control.
const filePrefix = "file:"

// PasswordFile is the file that the entry names in place of a hash.
func (u *Entry) PasswordFile() (name string, named bool) {
	if len(u.Hashes) != 1 {
		return "", false
	}
	return strings.CutPrefix(u.Hashes[0], filePrefix)
}

// ParsePasswordFile returns hashes by user, or the first mistake.
func ParsePasswordFile(data []byte) (hashes map[string][]string, problem *tomlfile.Problem) {
	text, ok := tomlfile.ToUTF8(data)
	if !ok {
		return nil, &tomlfile.Problem{Message: "the password file is not text", Fix: "save it as UTF-8"}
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
			return nil, &tomlfile.Problem{Line: i + 1, Message: `the text after ":" ` + err.Error(), Fix: `write a user's name, ":" and what "ferry passwd" prints`}
		case slices.Contains(hashes[name], hash):
		case len(hashes[name]) == MaxHashes:
			return nil, &tomlfile.Problem{Line: i + 1, Message: "this is a user's third hash", Fix: "keep the new one and the one that it replaces"}
		default:
			hashes[name] = append(hashes[name], hash)
		}
	}
	return hashes, nil
}
