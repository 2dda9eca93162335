package rabbitmq

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

var bare = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)

func showable(r rune) bool { return unicode.IsPrint(r) }

// quote returns a TOML string. Text that the topology's reader would normalise is escaped, so that it keeps its bytes.
func quote(text string) string {
	text = strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(text)
	// An escape or the opening quote must not compose with a mark that follows it.
	if text = oneLine(text); !norm.NFC.IsNormalString(`"` + text) {
		text = escape(text, func(r rune) bool { return r <= unicode.MaxASCII })
	}
	return `"` + text + `"`
}

// oneLine escapes what would not show, or would end a comment.
func oneLine(text string) string { return escape(text, showable) }

func escape(text string, keep func(rune) bool) string {
	var out strings.Builder
	for _, r := range text {
		switch {
		case keep(r):
			out.WriteRune(r)
		case r > 0xFFFF:
			fmt.Fprintf(&out, `\U%08X`, r)
		default:
			fmt.Fprintf(&out, `\u%04X`, r)
		}
	}
	return out.String()
}

func bareKey(name string) string {
	if bare.MatchString(name) {
		return name
	}
	return quote(name)
}

func inline(fields []string) string {
	if len(fields) == 0 {
		return "{}"
	}
	return "{ " + strings.Join(fields, ", ") + " }"
}

func siteSet(names []string) string {
	if len(names) == 1 {
		return quote(names[0])
	}
	var quoted []string
	for _, name := range names {
		quoted = append(quoted, quote(name))
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

func holdsSiteMark(key string) bool { return strings.Contains(key, "{site}") }

type unit struct {
	name  string
	scale int64
}

func duration(milliseconds int64) string {
	return inUnits(milliseconds, unit{"d", 86_400_000}, unit{"h", 3_600_000}, unit{"min", 60_000}, unit{"s", 1000}, unit{"ms", 1})
}

func size(bytes int64) string {
	return inUnits(bytes, unit{"GiB", 1 << 30}, unit{"GB", 1e9}, unit{"MiB", 1 << 20}, unit{"MB", 1e6}, unit{"KiB", 1 << 10}, unit{"kB", 1e3}, unit{"B", 1})
}

// inUnits uses the first unit that divides the amount.
func inUnits(amount int64, units ...unit) string {
	if amount == 0 {
		units = units[len(units)-1:]
	}
	u := units[slices.IndexFunc(units, func(u unit) bool { return amount%u.scale == 0 })]
	return fmt.Sprintf(`"%d%s"`, amount/u.scale, u.name)
}
