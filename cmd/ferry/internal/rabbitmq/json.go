package rabbitmq

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/ferrymq/ferry/topology/tomlfile"
)

// MaxExportBytes is the size of the largest export that is read.
const MaxExportBytes = 64 << 20

const exportAgain = "export it again from /api/definitions of the management API"

// decode parses JSON in UTF-8 or UTF-16. Its errors quote nothing, as the text holds passwords.
func decode(data []byte) (any, error) {
	if len(data) > MaxExportBytes {
		return nil, fmt.Errorf("the file is larger than the limit of %d MiB; export one vhost at a time", MaxExportBytes>>20)
	}
	data, err := toUTF8(data)
	if err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	var root any
	var syntax *json.SyntaxError
	switch err := decoder.Decode(&root); {
	case errors.Is(err, io.EOF):
		return nil, errors.New("the file is empty; " + exportAgain)
	case errors.As(err, &syntax):
		return nil, fmt.Errorf("line %d is not valid JSON; mend it, or %s", lineAt(data, syntax.Offset-1), exportAgain)
	case err != nil:
		return nil, errors.New("the JSON is cut short; " + exportAgain)
	}
	if rest := bytes.TrimLeft(data[decoder.InputOffset():], " \t\r\n\x1a"); len(rest) > 0 {
		return nil, fmt.Errorf("line %d goes on after the end of the JSON; keep each export in a file of its own", lineAt(data, int64(len(data)-len(rest))))
	}
	return root, nil
}

func toUTF8(data []byte) ([]byte, error) {
	data, ok := tomlfile.ToUTF8(data)
	if !ok {
		return nil, errors.New("the file is not UTF-8 or UTF-16 text, or is UTF-16 without a byte order mark; save it as UTF-8")
	}
	number := 1
	for line := range bytes.Lines(data) {
		if !utf8.Valid(line) {
			return nil, fmt.Errorf("line %d is not UTF-8: it looks like Windows-1252 (ANSI) or another code page; save the file as UTF-8", number)
		}
		number++
	}
	return bytes.TrimLeft(data, "\ufeff"), nil
}

func lineAt(data []byte, offset int64) int {
	return 1 + bytes.Count(data[:max(0, min(offset, int64(len(data))))], []byte("\n"))
}

// object is a JSON object, read as leniently as RabbitMQ reads it.
type object map[string]any

// asObject also takes a list of [key, value] pairs, which is how some versions write a table.
func asObject(value any) (object, bool) {
	switch value := value.(type) {
	case nil:
		return object{}, true
	case map[string]any:
		return value, true
	case []any:
		table := object{}
		for _, item := range value {
			pair, _ := item.([]any)
			if len(pair) != 2 {
				return object{}, false
			}
			table[asText(pair[0])] = pair[1]
		}
		return table, true
	}
	return object{}, false
}

// asList takes any other value for a list of one.
func asList(value any) []any {
	if list, isList := value.([]any); isList || value == nil {
		return list
	}
	return []any{value}
}

func asText(value any) string {
	if number, isNumber := value.(json.Number); isNumber {
		return number.String()
	}
	text, _ := value.(string)
	return text
}

// asInteger takes 60000, "60000" and 6e4 alike.
func asInteger(value any) (int64, bool) {
	text := strings.TrimSpace(asText(value))
	if whole, err := strconv.ParseInt(text, 10, 64); err == nil {
		return whole, true
	}
	if _, isNumber := value.(json.Number); !isNumber {
		return 0, false // "1.000" could be one or a thousand
	}
	decimal, err := strconv.ParseFloat(text, 64)
	return int64(decimal), err == nil && decimal == math.Trunc(decimal) && math.Abs(decimal) < 1<<53
}

func asFlag(value any) (flag, ok bool) {
	if flag, ok = value.(bool); ok {
		return flag, true
	}
	flag, err := strconv.ParseBool(strings.ToLower(asText(value)))
	return flag, err == nil
}

func isEmpty(value any) bool {
	table, isTable := asObject(value)
	return isTable && len(table) == 0 || value == "" || value == false
}

func (o object) text(key string) string { return asText(o[key]) }

func (o object) keys() []string { return slices.Sorted(maps.Keys(o)) }

// take returns a value and removes it, so that what remains is what nothing has translated.
func (o object) take(key string) any {
	value := o[key]
	delete(o, key)
	return value
}
