package account

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/topology/password"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

// A mark stands for a password hash in any source that leaves the operator's machine. It holds 24 bits of the hash's
// digest. That shows a plan which passwords change, and is too little to test a guess, since every salt is longer.
const markPrefix = "sealed:"

var (
	markForm = regexp.MustCompile(`^sealed:[0-9a-f]{6}\+*$`)
	// textOrComment finds the strings and comments of a TOML file that is known to be well formed.
	textOrComment = regexp.MustCompile(`#.*|"""(?:[^\\]|\\[\s\S])*?"{3,5}|'''[\s\S]*?'{3,5}|"(?:[^"\\]|\\.)*"|'[^']*'`)
	hashLike      = regexp.MustCompile(`\$2[aby]\$\d\d\$[./A-Za-z0-9]{53}|[+/A-Za-z0-9]{27,}=*`)
)

func markOf(hash string) string {
	sum := sha256.Sum256([]byte(hash))
	return fmt.Sprintf("%s%x", markPrefix, sum[:3])
}

// SameHash compares hashes of which either may be a mark.
func SameHash(a, b string) bool {
	return a == b || strings.TrimRight(a, "+") == markOf(b) || strings.TrimRight(b, "+") == markOf(a)
}

// RewriteText passes the value of each string of a source to change, and puts any TOML that this returns in its place.
func RewriteText(source []byte, change func(text string) string) []byte {
	return textOrComment.ReplaceAllFunc(source, func(token []byte) []byte {
		if token[0] == '#' {
			return token
		}
		text := string(token[1 : len(token)-1])
		if strings.ContainsAny(text, `\"'`) {
			text, _ = tomlfile.Decode(append([]byte("text = "), token...)).Root().Get("text").Raw().(string)
		}
		if changed := change(text); changed != "" {
			return []byte(changed)
		}
		return token
	})
}

// RedactSource puts marks in place of the password hashes of a topology file, and returns the hashes by their marks.
// It also takes out any that were left in comments. It needs only well-formed TOML, and otherwise returns nothing.
func RedactSource(source []byte) (redacted []byte, hashes map[string]string) {
	document := tomlfile.Decode(source)
	if !document.Root().Exists() {
		return nil, nil
	}
	hashes, marks := map[string]string{}, map[string]string{}
	for _, entry := range document.Root().Get("user").List() {
		for _, item := range entry.Get("password_hash").List() {
			hash, _ := item.Raw().(string)
			if password.Check(hash) != nil || marks[hash] != "" {
				continue
			}
			mark := markOf(hash)
			for hashes[mark] != "" {
				mark += "+"
			}
			hashes[mark], marks[hash] = hash, `"`+mark+`"`
		}
	}
	redacted = RewriteText(document.Text(), func(text string) string { return marks[text] })
	return textOrComment.ReplaceAllFunc(redacted, redactComment), hashes
}

func redactComment(token []byte) []byte {
	if token[0] != '#' {
		return token
	}
	return hashLike.ReplaceAllFunc(token, func(word []byte) []byte {
		if password.Check(string(word)) == nil {
			return []byte("...")
		}
		return word
	})
}

// HashesAsTOML writes one hash or two as a value. It needs no escapes but for the line ends that base64 allows.
func HashesAsTOML(hashes ...string) string {
	if len(hashes) == 1 {
		return fmt.Sprintf("%q", hashes[0])
	}
	return fmt.Sprintf("[%q, %q]", hashes[0], hashes[1])
}

// Reveal puts hashes in place of the user's marks. It drops those that it is not given, and reports whether there was none.
func (u *User) Reveal(hashes map[string]string) (whole bool) {
	revealed := slices.Clone(u.PasswordHashes)
	for i, hash := range revealed {
		if password.Check(hash) != nil {
			revealed[i] = hashes[hash]
		}
	}
	count := len(revealed)
	u.PasswordHashes = slices.DeleteFunc(revealed, func(hash string) bool { return hash == "" })
	return len(u.PasswordHashes) == count
}

// IsMark reports whether a mark stands in place of this hash.
func IsMark(hash string) bool { return markForm.MatchString(hash) }
