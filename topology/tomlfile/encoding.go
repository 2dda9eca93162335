package tomlfile

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/unicode/norm"
)

const saveAsUTF8 = "save the file as UTF-8 text"

// clean turns the bytes of a file into the text that its author saw.
func (d *Document) clean(data []byte) string {
	text, whole := fromUTF16(data)
	if !whole || strings.ContainsRune(text, 0) {
		d.report(0, "the file is not UTF-8 or UTF-16 text: it is binary, UTF-32, cut short, or joined from two encodings", saveAsUTF8)
		return ""
	}
	text = strings.TrimRight(text, "\x1a") // the end-of-file mark of DOS tools
	text = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n").Replace(text)
	return norm.NFC.String(d.tidy(text))
}

// fromUTF16 converts UTF-16, and returns anything else as it is.
func fromUTF16(data []byte) (text string, whole bool) {
	var zeros [2]int
	for i, b := range data {
		if b == 0 {
			zeros[i%2]++
		}
	}
	// Without a byte order mark, the zero halves of TOML's ASCII give it away.
	var order binary.ByteOrder
	switch {
	case bytes.HasPrefix(data, []byte{0xFF, 0xFE}):
		order = binary.LittleEndian
	case bytes.HasPrefix(data, []byte{0xFE, 0xFF}), zeros[0] > max(zeros[1], len(data)/8):
		order = binary.BigEndian
	case zeros[1] > len(data)/8:
		order = binary.LittleEndian
	default:
		return string(data), true
	}
	units := make([]uint16, len(data)/2)
	for i := range units {
		units[i] = order.Uint16(data[2*i:])
	}
	return string(utf16.Decode(units)), len(data)%2 == 0
}

// tidy mends what editors and web pages slip in between the strings, where its meaning is plain,
// and reports it where it is not.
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
