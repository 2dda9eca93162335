package stomp

import (
	"strconv"
	"strings"
)

// version is the minor number of STOMP 1.x.
type version int

const (
	v10 version = iota
	v11
	v12
)

func (v version) String() string { return "1." + strconv.Itoa(int(v)) }

type header struct{ name, value string }

// frame has each header once: of a repeated one, the first counts.
type frame struct {
	command string
	headers []header
	body    []byte
}

func (f *frame) lookUp(name string) (string, bool) {
	for _, h := range f.headers {
		if h.name == name {
			return h.value, true
		}
	}
	return "", false
}

func (f *frame) get(name string) string {
	value, _ := f.lookUp(name)
	return value
}

func (f *frame) add(name, value string) { f.headers = append(f.headers, header{name, value}) }

// appendHead appends all that comes before the body.
func (f *frame) appendHead(dst []byte, v version) []byte {
	dst = append(append(dst, f.command...), '\n')
	for _, h := range f.headers {
		dst = append(appendEscaped(dst, h.name, v, true), ':')
		dst = append(appendEscaped(dst, h.value, v, false), '\n')
	}
	return append(dst, '\n')
}

// appendEscaped never lets text end its line or its frame. STOMP 1.0 has no
// escapes, so its clients see those that cannot be avoided as they are written.
func appendEscaped(dst []byte, text string, v version, isName bool) []byte {
	if !strings.ContainsAny(text, "\n\r:\\\x00") {
		return append(dst, text...)
	}
	for _, c := range []byte(text) {
		switch {
		case c == '\n':
			dst = append(dst, `\n`...)
		case c == '\r' && v != v11:
			dst = append(dst, `\r`...)
		case c == ':' && (v > v10 || isName):
			dst = append(dst, `\c`...)
		case c == '\\' && v > v10:
			dst = append(dst, `\\`...)
		case c == 0:
			dst = append(dst, "\ufffd"...)
		default:
			dst = append(dst, c)
		}
	}
	return dst
}
