package tomlfile

import "strings"

// ReportWithin records a problem at one line, counted from 0, of a string that may span several lines of the file.
func (v Value) ReportWithin(line int, message, fix string) {
	at := v.Line()
	if lines := strings.SplitN(v.doc.text, "\n", at+1); at > 0 && at <= len(lines) {
		switch first := lines[at-1]; {
		case !strings.Contains(first, "'''") && !strings.Contains(first, `"""`):
		case strings.HasSuffix(first, "'''") && strings.Count(first, "'''") == 1, strings.HasSuffix(first, `"""`) && strings.Count(first, `"""`) == 1:
			at += line + 1 // TOML drops a line end that follows the opening quotes
		default:
			at += line
		}
	}
	v.doc.report(at, printable(message, 300), fix)
}
