// Package naming checks site names and addresses, and converts between names and ranges of them.
package naming

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

var windowsDevice = regexp.MustCompile(`(?i)^(con|prn|aux|nul|com\d|lpt\d)(\.|$)`)

// CheckSite returns why a name cannot be a site's, and so a folder's on any system, or "".
func CheckSite(name string, maxBytes int) (fault, fix string) {
	const allowed = `use letters and digits, with "-", "_" or "." between them`
	if name == "" {
		return "is empty", allowed
	}
	if len(name) > maxBytes {
		return fmt.Sprintf("is longer than %d bytes", maxBytes), "shorten it"
	}
	for i, r := range name {
		inner := r == '-' || r == '_' || r == '.' || unicode.IsMark(r)
		if inner && i == 0 {
			return fmt.Sprintf("starts with %q", r), allowed
		}
		if !inner && !unicode.IsLetter(r) && !unicode.IsDigit(r) {
			return fmt.Sprintf("holds %q, and a site's name is also its folder's", r), allowed
		}
	}
	switch {
	case strings.HasSuffix(name, "."):
		return "ends with a dot, which Windows drops from a folder's name", allowed
	case strings.EqualFold(name, "operator"):
		return "is taken by the folder that holds the network's keys", "choose another name"
	case windowsDevice.MatchString(name):
		return "is a device on Windows, so it cannot name a folder", "choose another name"
	}
	return "", ""
}
