package stomp

import (
	"bytes"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/node/internal/frontend"
)

const (
	maxHeadBytes    = 64 << 10 // the command and the headers
	maxHeaders      = 256
	maxCommandBytes = len("UNSUBSCRIBE\r")
)

var commands = []string{"SEND", "ACK", "NACK", "SUBSCRIBE", "UNSUBSCRIBE", "BEGIN", "COMMIT", "ABORT", "CONNECT", "STOMP", "DISCONNECT"}

// parser reads a client's frames. Its memory follows what has arrived, not what was announced.
type parser struct {
	in           *frontend.Input
	fill         func() error // adds to in
	version      version
	maxBodyBytes int
	line         []byte
	bodyBytes    int // of the frame being read: as announced, or so far
}

// next skips heartbeats. With an error it gives what it had read, so that the answer can name the receipt.
func (p *parser) next() (f frame, err error) {
	defer func() { p.bodyBytes = 0 }()
	var crlf bool
	if f.command, crlf, err = p.readCommand(); err != nil {
		return f, err
	}
	// Before 1.2 a carriage return is part of the value, unless the client ends every line so.
	if err = p.readHeaders(&f, crlf || p.version == v12); err != nil {
		return f, err
	}
	if announced, ok := f.lookUp("content-length"); ok {
		f.body, err = p.readCounted(announced)
	} else if f.body, err = p.readThrough(0, nil, p.maxBodyBytes); errors.Is(err, errTooLong) {
		err = refuse("Frame too large", "the body passes the limit of %d bytes", p.maxBodyBytes)
	}
	return f, err
}

func (p *parser) readCommand() (command string, crlf bool, err error) {
	for p.line = p.line[:0]; len(p.line) <= maxCommandBytes; {
		c, err := p.readByte()
		if err != nil {
			return "", false, err
		}
		if c != '\n' {
			p.line = append(p.line, c)
			continue
		}
		name, crlf := bytes.CutSuffix(p.line, []byte("\r"))
		if at := slices.Index(commands, string(name)); at >= 0 {
			return commands[at], crlf, nil
		} else if len(name) > 0 {
			break
		}
		p.line = p.line[:0]
	}
	return "", false, refuse("Bad command", "%q is not one of %s", p.line, strings.Join(commands, ", "))
}

func (p *parser) readHeaders(f *frame, crlf bool) (err error) {
	f.headers = make([]header, 0, 8)
	for left, count := maxHeadBytes, 0; ; count++ {
		p.line, err = p.readThrough('\n', p.line[:0], left)
		if errors.Is(err, errTooLong) || count > maxHeaders {
			return refuse("Frame too large", "a frame may have %d headers, of %d bytes in all", maxHeaders, maxHeadBytes)
		} else if err != nil {
			return err
		}
		left -= len(p.line) + 1
		line := string(p.line)
		if crlf {
			line = strings.TrimSuffix(line, "\r")
		}
		if line == "" {
			return nil
		}
		h, err := p.parseHeader(line, count+1)
		if err != nil {
			return err
		}
		if _, repeated := f.lookUp(h.name); !repeated {
			f.headers = append(f.headers, h)
		}
	}
}

// parseHeader names a bad line by its number, since it may hold a password and refusals are logged.
func (p *parser) parseHeader(line string, number int) (h header, err error) {
	name, value, ok := strings.Cut(line, ":")
	switch {
	case !ok || name == "" || strings.IndexByte(line, 0) >= 0:
		return h, refuse("Bad frame", "header line %d is not NAME:VALUE; a blank line must come before the body", number)
	case p.version == v10: // so is CONNECT, in every version
		return header{name, value}, nil
	}
	if h.name, err = p.unescape(name); err == nil {
		h.value, err = p.unescape(value)
	}
	return h, err
}

func (p *parser) unescape(text string) (string, error) {
	if !strings.Contains(text, `\`) {
		return text, nil
	}
	plain := make([]byte, 0, len(text))
	for i := 0; i < len(text); i++ {
		if text[i] != '\\' {
			plain = append(plain, text[i])
			continue
		}
		at := -1
		if i++; i < len(text) {
			at = strings.IndexByte(`nc\r`, text[i])
		}
		if at < 0 || text[i] == 'r' && p.version < v12 {
			return "", refuse("Bad frame", "STOMP %v has no escape %q; write a backslash twice", p.version, text[i-1:min(i+1, len(text))])
		}
		plain = append(plain, "\n:\\\r"[at])
	}
	return string(plain), nil
}

var errTooLong = errors.New("too long")

// unread returns the input that has not been used, and waits for some if there is none.
func (p *parser) unread() ([]byte, error) {
	for len(p.in.Unread) == 0 {
		if err := p.fill(); err != nil {
			return nil, err
		}
	}
	return p.in.Unread, nil
}

func (p *parser) readByte() (byte, error) {
	unread, err := p.unread()
	if err != nil {
		return 0, err
	}
	p.in.Unread = unread[1:]
	return unread[0], nil
}

// readThrough appends what comes before a delimiter, and drops the delimiter.
func (p *parser) readThrough(delimiter byte, dst []byte, maxBytes int) ([]byte, error) {
	for {
		unread, err := p.unread()
		if err != nil {
			return nil, err
		}
		part, rest, found := bytes.Cut(unread, []byte{delimiter})
		if len(dst)+len(part) > maxBytes {
			return nil, errTooLong
		}
		if dst, p.in.Unread = append(dst, part...), rest; found {
			return dst, nil
		}
		if delimiter == 0 {
			p.bodyBytes = len(dst)
		}
	}
}

func (p *parser) readCounted(announced string) (body []byte, err error) {
	count, err := strconv.ParseUint(strings.TrimSpace(announced), 10, 64)
	if err != nil {
		return nil, refuse("Bad frame", "content-length is %.40q, which is not a number of bytes", announced)
	}
	if count > uint64(p.maxBodyBytes) {
		return nil, refuse("Frame too large", "the body has %d bytes, and the limit is %d", count, p.maxBodyBytes)
	}
	p.bodyBytes = int(count)
	for left := int(count); left > 0; left = int(count) - len(body) {
		unread, err := p.unread()
		if err != nil {
			return nil, err
		}
		part := unread[:min(left, len(unread))]
		if len(part) > cap(body)-len(body) {
			body = slices.Grow(body, min(left, 8*(len(body)+len(part))))
		}
		body, p.in.Unread = append(body, part...), unread[len(part):]
	}
	end, err := p.readByte()
	if err == nil && end != 0 {
		err = refuse("Bad frame", "no NUL follows the %d bytes of content-length, which counts bytes and not characters", count)
	}
	return body, err
}
