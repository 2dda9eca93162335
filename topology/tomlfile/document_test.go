package tomlfile

import (
	"encoding/binary"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf16"
)

const clean = "# café\nname = \"Zürich 東京\"\n\n[limits]\nsize = \"2GiB\"\n"

func inUTF16(order binary.AppendByteOrder, text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	want := Decode([]byte(clean))
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	for name, text := range map[string]string{
		"BOM":                       "\ufeff" + clean,
		"CRLF":                      crlf,
		"CR":                        strings.ReplaceAll(clean, "\n", "\r"),
		"doubled CR":                strings.ReplaceAll(clean, "\n", "\r\r\n"),
		"UTF-16LE":                  inUTF16(binary.LittleEndian, "\ufeff"+crlf),
		"UTF-16BE":                  inUTF16(binary.BigEndian, "\ufeff"+clean),
		"Windows-1252 in a comment": strings.Replace(clean, "é", "\xe9", 1),
		"non-breaking spaces":       strings.ReplaceAll(clean, " = ", "\u00a0=\u202f"),
		"joined files":              strings.Replace(clean, "[", "\ufeff[", 1),
		"decomposed":                strings.Replace(clean, "ü", "u\u0308", 1),
		"DOS end mark":              clean + "\x1a",
	} {
		got := Decode([]byte(text))
		if string(got.Text()) != clean || !reflect.DeepEqual(got.Root().Raw(), want.Root().Raw()) || got.Root().Get("limits").Get("size").Line() != 5 {
			t.Errorf("%s: got %q and %v", name, got.Text(), got.Problems())
		}
		// A signed topology stores this text, and not the bytes of the file.
		if stored := Decode(got.Text()); !reflect.DeepEqual(stored.Root().Raw(), want.Root().Raw()) {
			t.Errorf("%s: the stored text gives %v", name, stored.Problems())
		}
	}
}

func TestUnreadableFilesNameTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"a = 1\nb = \"Z\xfcrich\"":                      "2 this line is not UTF-8: it looks like Windows-1252",
		"# “fine”\na = “x”":                             "2 this line has typographic",
		"PK\x03\x04\x00\x00 and the rest":               "binary",
		"\xff\xfe\x00\x00a\x00\x00\x00":                 "UTF-32",
		"\xff\xfea\x00=":                                "cut short",
		inUTF16(binary.LittleEndian, clean):             "without a byte order mark",
		inUTF16(binary.BigEndian, clean):                "without a byte order mark",
		"a = 1\na = 2":                                  "2 not valid TOML",
		"a = 1\nb = \"x\nc = 2":                         "2 not valid TOML",
		"a = 1\nb =\nc = 2":                             "2 not valid TOML",
		"\n\nttl = 7d":                                  "3 not valid TOML",
		"a = [\n1,\n2 3]":                               "3 not valid TOML",
		"[[q]]\nn = 1\nn = 2\n[[q]]\nn = 1":             "3 not valid TOML",
		`dir = "C:\Users"`:                              "single quotes",
		"```toml\na = 1\n```":                           "remove the ```",
		"[site.zürich]":                                 "in quotes",
		"\na = " + strings.Repeat("[", 100_000):         "2 keys or brackets are nested",
		"a = " + strings.Repeat("{a=", 100_000):         "nested more than 16",
		strings.Repeat("a.", 100_000) + "a = 1":         "nested more than 16",
		"[" + strings.Repeat("k", 3000) + "]":           "longer than 2048 bytes",
		strings.Repeat("#", maxFileBytes+1):             "1 MiB",
		"#" + strings.Repeat("\xe9", maxFileBytes-1000): "1 MiB",
	} {
		document := Decode([]byte(text))
		if got := fmt.Sprint(document.Problems()); document.Root().Exists() || !strings.Contains(got, want) {
			t.Errorf("%.40q: got %s, want %q", text, got, want)
		}
	}
}

// Each number in this text is its own line.
const numbered = `a = 1
text = """ [[q]] \""" # not a comment
b = 0 """"
literal = 'C:\' # ]
[[q]]
n = 6
bind = [ # {
  { n = 8, s = "}" },

  { n = 10, deep = [[10], [
    11]] },
]
[[ q ]]
when = 1979-05-27 07:32:00
"dotted.key" . 'x' = 15
[q.sub]
"\u006e" = 17
[[q.list]]
n = 19
inline = {
  n = 21,
}
`

func TestEveryValueKnowsItsLine(t *testing.T) {
	document, checked := Decode([]byte(numbered)), 0
	var walk func(v Value)
	walk = func(v Value) {
		switch raw := v.Raw().(type) {
		case int64:
			if checked++; int(raw) != v.Line() {
				t.Errorf("line %d is reported as %d", raw, v.Line())
			}
		case map[string]any:
			for _, key := range v.Keys() {
				walk(v.Get(key))
			}
		case []any, []map[string]any:
			for _, item := range v.List() {
				walk(item)
			}
		}
	}
	if walk(document.Root()); checked != 10 {
		t.Errorf("checked %d numbers; problems: %v", checked, document.Problems())
	}
	if line := document.Root().Get("q").List()[1].Get("absent").Line(); line != 13 {
		t.Errorf("an absent key is on line %d, not its table's", line)
	}
}

func TestValues(t *testing.T) {
	duration := func(v Value) (any, bool) { return v.Duration() }
	size := func(v Value) (any, bool) { return v.Size() }
	bandwidth := func(v Value) (any, bool) { return v.Bandwidth() }
	rate := func(v Value) (any, bool) { return v.Rate() }
	text := func(v Value) (any, bool) { return v.Text() }
	for _, c := range []struct {
		read    func(Value) (any, bool)
		written string
		want    any // a string is part of the problem
	}{
		{duration, `"7d"`, 7 * 24 * time.Hour}, {duration, `"1h 30m"`, 90 * time.Minute}, {duration, `"1.5 s"`, 1500 * time.Millisecond},
		{duration, `30`, "bare number 30"}, {duration, `"30"`, "with a unit"}, {duration, `"1M"`, "with a unit"}, {duration, `"-1s"`, "with a unit"},
		{duration, `"99999999w"`, "too large"},
		{size, `"2 GiB"`, int64(2 << 30)}, {size, "\"2\u00a0GiB\"", int64(2 << 30)}, {size, `"1.5MB"`, int64(1_500_000)},
		{size, `"1,5GB"`, "comma"}, {size, `"2Gb"`, "with a unit"}, {size, `"1 000MB"`, "with a unit"}, {size, `"1.000MB"`, "thousands"},
		{bandwidth, `"512kbit"`, int64(512_000)}, {bandwidth, `"10 Mbit/s"`, int64(10_000_000)}, {bandwidth, `"10MB"`, "with a unit"},
		{rate, `"6/min"`, 0.1}, {rate, `"1/10s"`, 0.1}, {rate, `"1/0s"`, "with a unit"}, {rate, `6`, "bare number"},
		{text, `"C:\temp\new"`, "control character"}, {text, `["a"]`, "not a list"},
	} {
		document := Decode([]byte("x = " + c.written))
		got, ok := c.read(document.Root().Get("x"))
		problems := fmt.Sprint(document.Problems())
		if fault, refused := c.want.(string); refused == ok || refused && !strings.Contains(problems, fault) || !refused && got != c.want {
			t.Errorf("%s: got %v and %s, want %v", c.written, got, problems, c.want)
		}
	}
}

func TestSuggest(t *testing.T) {
	known := []string{"address", "labels", "to", "max_hops"}
	for word, want := range map[string]string{
		"adress": `mean "address"`, "ADDRESS": `mean "address"`, "lables": `mean "labels"`, "maxhops": `mean "max_hops"`, "colour": "use one of",
	} {
		if got := Suggest(word, known); !strings.Contains(got, want) {
			t.Errorf("%s: %s", word, got)
		}
	}
}

func TestProblemsAreBounded(t *testing.T) {
	var text strings.Builder
	for i := range 2 * maxProblems {
		fmt.Fprintf(&text, "key%d = 1\n", i)
	}
	document := Decode([]byte(text.String()))
	if document.Root().Table(); len(document.Problems()) != maxProblems+1 {
		t.Errorf("got %d problems", len(document.Problems()))
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(numbered)
	f.Add(clean)
	f.Fuzz(func(t *testing.T, text string) {
		first := Decode([]byte(text))
		table, valid := first.Root().Raw().(map[string]any)
		if !valid {
			return
		}
		if keys := first.Root().Keys(); len(keys) != len(table) {
			t.Errorf("found the keys %q in %v", keys, table)
		}
		if again := Decode(first.Text()); fmt.Sprint(again.Root().Raw()) != fmt.Sprint(table) {
			t.Errorf("the clean text reads differently: %v", again.Problems())
		}
	})
}
