// Package translate formats a message's properties for the protocols that carry
// them as text or as JSON. It is the code of the table in docs/reference/between-protocols.md.
package translate

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/ferrymq/ferry/node/internal/props"
)

// maxNameBytes is the longest header name or short property.
const maxNameBytes = 255

// IsText reports whether every protocol can carry a string as it is.
func IsText(text string) bool { return utf8.ValidString(text) && strings.IndexByte(text, 0) < 0 }

// Text formats a header's value: text as it is, other bytes in base64, and anything else as JSON.
func Text(value any) string {
	converted := ToJSON(value)
	switch v := converted.(type) {
	case string:
		return v
	case bool:
		return strconv.FormatBool(v)
	case int64:
		return strconv.FormatInt(v, 10)
	}
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(converted) // ToJSON leaves nothing that cannot be encoded
	return strings.TrimSuffix(out.String(), "\n")
}

// ToJSON turns a header's value into one that encoding/json can write.
func ToJSON(value any) any {
	switch v := value.(type) {
	case string:
		if !IsText(v) {
			return base64.StdEncoding.EncodeToString([]byte(v))
		}
	case []byte:
		return ToJSON(string(v))
	case time.Time:
		return v.Unix()
	case props.Decimal:
		return float64(v.Value) / math.Pow10(int(v.Scale))
	case float32:
		if math.IsNaN(float64(v)) || math.IsInf(float64(v), 0) {
			return fmt.Sprint(v)
		}
	case float64:
		if math.IsNaN(v) || math.IsInf(v, 0) {
			return fmt.Sprint(v)
		}
	case []any:
		array := make([]any, len(v))
		for i, element := range v {
			array[i] = ToJSON(element)
		}
		return array
	case props.Table:
		object := make(map[string]any, len(v))
		for _, field := range slices.Backward(v) { // the first of a name counts
			object[field.Name] = ToJSON(field.Value)
		}
		return object
	}
	return value
}

// ParseTable reads a table from the text of a JSON object. No text gives an empty one.
func ParseTable(text []byte) (props.Table, error) {
	var object map[string]any
	decoder := json.NewDecoder(bytes.NewReader(text))
	if decoder.UseNumber(); len(text) > 0 && decoder.Decode(&object) != nil {
		return nil, fmt.Errorf("expected an object, got %.40s", text)
	}
	return TableFromJSON(object)
}

// TableFromJSON turns an object, decoded with UseNumber, into a table in the order of its names.
func TableFromJSON(object map[string]any) (props.Table, error) { return tableFromJSON(object, 1) }

func tableFromJSON(object map[string]any, depth int) (table props.Table, err error) {
	for _, name := range slices.Sorted(maps.Keys(object)) {
		if err := CheckName("a header's name", name); err != nil {
			return nil, err
		}
		value, err := fromJSON(object[name], depth)
		if err != nil {
			return nil, err
		}
		table = append(table, props.Field{Name: name, Value: value})
	}
	return table, nil
}

func fromJSON(value any, depth int) (_ any, err error) {
	_, isObject := value.(map[string]any)
	if _, isArray := value.([]any); (isObject || isArray) && depth >= props.MaxDepth {
		return nil, fmt.Errorf("objects and arrays nest more than %d deep", props.MaxDepth)
	}
	switch v := value.(type) {
	case json.Number:
		if whole, err := v.Int64(); err == nil {
			return whole, nil
		}
		fraction, err := v.Float64()
		if err != nil || !strings.ContainsAny(string(v), ".eE") {
			return nil, fmt.Errorf("the number %.40s does not fit 64 bits; send it as a string", v)
		}
		return fraction, nil
	case map[string]any:
		return tableFromJSON(v, depth+1)
	case []any:
		array := make([]any, len(v))
		for i := 0; i < len(v) && err == nil; i++ {
			array[i], err = fromJSON(v[i], depth+1)
		}
		return array, err
	}
	return value, nil
}

// CheckName refuses a name, key or property that AMQP could not carry whole.
func CheckName(what, name string) error {
	if len(name) > maxNameBytes {
		return fmt.Errorf("%s is %d bytes long, and the limit is %d", what, len(name), maxNameBytes)
	}
	return nil
}
