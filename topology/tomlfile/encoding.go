package tomlfile

import (
	"bytes"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"golang.org/x/text/unicode/norm"
)

const saveAsUTF8 = "save the file as UTF-8 text"

// clean turns the bytes of a file into the text that its author saw.
func (d *Document) clean(data []byte) string {
	decoded, ok := ToUTF8(data)
	if !ok {
		d.report(0, "the file is not UTF-8 or UTF-16 text: it is binary, UTF-16 without a byte order mark, UTF-32, cut short, or joined from two encodings", saveAsUTF8)
		return ""
	}
	text := strings.TrimRight(string(decoded), "\x1a") // the end-of-file mark of DOS tools
	text = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n").Replace(text)
	return norm.NFC.String(d.tidy(text))
}

// ToUTF8 converts a file that starts with a UTF-16 byte order mark, and otherwise only drops a UTF-8
// one. It reports false for a file that is not text in either encoding. Bytes that are not valid UTF-8
// are left in place, so that the caller can name their line.
func ToUTF8(data []byte) (text []byte, ok bool) {
	text, _, err := transform.Bytes(textunicode.BOMOverride(transform.Nop), data)
	// The decoder turns half a UTF-16 unit at the end of the file into a replacement character.
	replacement := []byte(string(utf8.RuneError))
	truncated := bytes.HasSuffix(text, replacement) && !bytes.HasSuffix(data, replacement) && len(data)%2 == 1
	return text, err == nil && !truncated && bytes.IndexByte(text, 0) < 0
}

// tidy handles the stray characters that editors and web pages add outside quoted strings. It removes
// or replaces those whose meaning is clear, such as a non-breaking space, and reports the others.
func (d *Document) tidy(text string) string {
	var out strings.Builder
	out.Grow(len(text))
	line := 1
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		inComment := r == '#'
		switch {
		case inComment:
			size = lineLength(text)
		case r == '"' || r == '\'':
			size = stringLength(text)
		}
		piece := text[:size]
		switch valid := utf8.ValidString(piece); {
		case !valid && inComment:
			// A wrong guess at the code page is harmless in a comment.
			for _, b := range []byte(piece) {
				out.WriteRune(charmap.Windows1252.DecodeByte(b))
			}
		case !valid:
			d.report(line, "this line is not UTF-8: it looks like Windows-1252 (ANSI) or another code page", saveAsUTF8)
		case r < utf8.RuneSelf:
			out.WriteString(piece)
		case unicode.Is(unicode.Cf, r): // byte order marks and zero-width spaces
		case unicode.IsSpace(r):
			out.WriteByte(' ')
		case strings.ContainsRune("“”„‘’‚«»", r):
			d.report(line, "this line has typographic (curly) quotes, as word processors make them", `replace them with straight quotes (")`)
		default:
			out.WriteString(piece)
		}
		line += strings.Count(piece, "\n")
		text = text[size:]
	}
	return out.String()
}

func lineLength(text string) int {
	if end := strings.IndexByte(text, '\n'); end >= 0 {
		return end
	}
	return len(text)
}

// stringLength measures the TOML string that text starts with. One that is never closed ends
// with its line, or with the text if it may span lines.
func stringLength(text string) int {
	quote := text[:1]
	if triple := strings.Repeat(quote, 3); strings.HasPrefix(text, triple) {
		quote = triple
	}
	for i := len(quote); i < len(text); i++ {
		switch {
		case text[i] == '\n' && len(quote) == 1:
			return i
		case text[i] == '\\' && quote[0] == '"':
			i++
		case strings.HasPrefix(text[i:], quote):
			end := i + len(quote)
			for len(quote) == 3 && end < min(len(text), i+5) && text[end] == quote[0] {
				end++
			}
			return end
		}
	}
	return len(text)
}

// printable shortens text for a message, and spells out characters that would not show.
func printable(text string, maxRunes int) string {
	var out strings.Builder
	for _, r := range text {
		if maxRunes--; maxRunes < 0 {
			return out.String() + "..."
		}
		if unicode.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(fmt.Sprintf("%q", r), "'"))
		}
	}
	return out.String()
}
