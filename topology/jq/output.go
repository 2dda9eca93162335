package jq

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/itchyny/gojq"
)

// Output is one result of a program.
type Output struct {
	Body    []byte // JSON
	Key     string // from with_key, if HasKey
	HasKey  bool
	Headers []byte // a JSON object from with_headers, or nil. A null removes its header.
}

// with_key and with_headers wrap a body in an object with these names. They are not UTF-8, so Decode never gives
// them, and a publisher cannot choose an output's key by what it puts in a body.
const (
	bodyField    = "\xffbody"
	keyField     = "\xffkey"
	headersField = "\xffheaders"
)

const (
	maxKeyBytes     = 255
	maxHeadersBytes = 16 << 10
)

var errNotLast = errors.New("with_key and with_headers must come last, after the body is complete")

func wrap(value any) map[string]any {
	if object, ok := value.(map[string]any); ok {
		if _, wrapped := object[bodyField]; wrapped {
			return maps.Clone(object)
		}
	}
	return map[string]any{bodyField: value}
}

func withKey(value any, args []any) any {
	key, ok := args[0].(string)
	if !ok || len(key) > maxKeyBytes || !utf8.ValidString(key) {
		return fmt.Errorf("with_key needs a string of at most %d bytes, and got %s", maxKeyBytes, gojq.Preview(args[0]))
	}
	wrapped := wrap(value)
	wrapped[keyField] = key
	return wrapped
}

func withHeaders(value any, args []any) any {
	given, ok := args[0].(map[string]any)
	if !ok {
		return fmt.Errorf("with_headers needs an object, and got %s", gojq.Preview(args[0]))
	}
	wrapped, headers := wrap(value), map[string]any{}
	earlier, _ := wrapped[headersField].(map[string]any)
	maps.Copy(headers, earlier)
	for name, value := range given {
		if name == "CC" || name == "BCC" || strings.HasPrefix(name, "x-ferry-") || strings.HasPrefix(name, "x-amqp-") {
			return fmt.Errorf("with_headers cannot set %q, which instructs the broker", name)
		}
		headers[name] = value
	}
	wrapped[headersField] = headers
	return wrapped
}

// encoder writes all the outputs of one run. Unlike gojq's it stops at a limit: values share their parts, so a few steps can make one of any size.
type encoder struct {
	text  []byte
	limit int
}

func (e *encoder) output(value any) (out Output, err error) {
	if object, ok := value.(map[string]any); ok {
		if body, wrapped := object[bodyField]; wrapped {
			value = body
			for name, part := range object {
				switch name {
				case bodyField:
				case keyField:
					out.Key, out.HasKey = part.(string)
					out.Key = strings.Clone(out.Key) // it may be part of a large input
				case headersField:
					if out.Headers, err = e.whole(part); err != nil {
						return out, err
					}
				default:
					return out, errNotLast
				}
			}
		}
	}
	if len(out.Headers) > maxHeadersBytes || len(out.Key) > maxKeyBytes {
		return out, errors.New("an output's key is over 255 bytes, or its headers are over 16 KiB")
	}
	out.Body, err = e.whole(value)
	return out, err
}

func (e *encoder) whole(value any) ([]byte, error) {
	start := len(e.text)
	e.text = slices.Grow(e.text, 128)
	err := e.value(value, 0)
	return slices.Clip(e.text[start:]), err
}

func (e *encoder) room(bytes int) error {
	if len(e.text)+bytes > e.limit {
		return fmt.Errorf("its output is larger than its budget of %d bytes", e.limit)
	}
	return nil
}

func (e *encoder) value(value any, depth int) error {
	if depth > maxDepth {
		return fmt.Errorf("its output nests more than %d deep", maxDepth)
	}
	switch v := value.(type) {
	case json.Number:
		e.text = append(e.text, v...)
	case int:
		e.text = strconv.AppendInt(e.text, int64(v), 10)
	case string:
		return e.string(v)
	case []any:
		e.text = append(e.text, '[')
		for i, element := range v {
			if i > 0 {
				e.text = append(e.text, ',')
			}
			if err := e.value(element, depth+1); err != nil {
				return err
			}
		}
		e.text = append(e.text, ']')
	case map[string]any:
		return e.object(v, depth)
	default:
		e.marshal(v)
	}
	return e.room(0)
}

func (e *encoder) object(object map[string]any, depth int) error {
	names := make([]string, 0, 16)
	for name := range object {
		names = append(names, name)
	}
	slices.Sort(names)
	e.text = append(e.text, '{')
	for i, name := range names {
		if name == bodyField {
			return errNotLast
		}
		if i > 0 {
			e.text = append(e.text, ',')
		}
		if err := e.string(name); err != nil {
			return err
		}
		e.text = append(e.text, ':')
		if err := e.value(object[name], depth+1); err != nil {
			return err
		}
	}
	e.text = append(e.text, '}')
	return e.room(0)
}

func (e *encoder) string(text string) error {
	if err := e.room(len(text)); err != nil {
		return err
	}
	if plainPrefix(text) == len(text) {
		e.text = append(append(append(e.text, '"'), text...), '"')
	} else {
		e.marshal(text)
	}
	return e.room(0)
}

func (e *encoder) marshal(scalar any) {
	text, _ := gojq.Marshal(scalar) // it never fails
	e.text = append(e.text, text...)
}
