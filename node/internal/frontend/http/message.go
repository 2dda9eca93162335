package http

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/httpapi"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/translate"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

const (
	maxBatch          = 10_000
	maxTableJSONBytes = 256 << 10
)

// draft is a message that is being read from a request.
type draft struct {
	exchange, key, queue *string
	properties           props.Properties
	body                 []byte
	hasBody, bodyIsJSON  bool
}

// parseMessages reads one message, or an object with "messages" and the address that they share.
func parseMessages(text []byte) ([]broker.Publication, error) {
	if !utf8.Valid(text) {
		return nil, errors.New("the JSON is not UTF-8; send other bytes as body_base64")
	}
	outer, onlyAddress := draft{properties: translate.Defaults()}, true
	var batch []byte
	decoder := newDecoder(text)
	err := eachField(decoder, func(name string, value []byte) error {
		if name == "messages" {
			batch = text[int(decoder.InputOffset())-len(value):][:len(value)] // the value itself lasts only until the next read
			return nil
		}
		onlyAddress = onlyAddress && (name == "exchange" || name == "key" || name == "queue")
		return outer.set(name, value)
	})
	switch {
	case err != nil:
		return nil, err
	case len(bytes.TrimSpace(text[decoder.InputOffset():])) > 0:
		return nil, httpapi.Unreadable(errors.New("there is more after the first value"))
	case batch == nil:
		one, err := outer.publication()
		return []broker.Publication{one}, err
	case !onlyAddress:
		return nil, errors.New(`only "exchange", "key" and "queue" may stand beside "messages"`)
	}
	return parseBatch(newDecoder(batch), &outer)
}

// parseBatch reads an array whose syntax has been checked.
func parseBatch(decoder *jsontext.Decoder, outer *draft) (all []broker.Publication, err error) {
	if err := enter(decoder, '['); err != nil {
		return nil, err
	}
	for decoder.PeekKind() != ']' {
		if len(all) == maxBatch {
			return nil, fmt.Errorf("a batch has at most %d messages", maxBatch)
		}
		inner := draft{properties: translate.Defaults()}
		err := eachField(decoder, inner.set)
		inner.inherit(outer)
		var one broker.Publication
		if err == nil {
			one, err = inner.publication()
		}
		if all = append(all, one); err != nil {
			return nil, fmt.Errorf("message %d: %w", len(all), err)
		}
	}
	if all == nil {
		return nil, errors.New(`"messages" is empty`)
	}
	return all, nil
}

// newDecoder reads text in place. A body that is JSON is the user's own, so it may repeat a name or hold half of a surrogate pair.
func newDecoder(text []byte) *jsontext.Decoder {
	return jsontext.NewDecoder(bytes.NewBuffer(text), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
}

func enter(decoder *jsontext.Decoder, opening jsontext.Kind) error {
	if decoder.PeekKind() != opening {
		value, _ := decoder.ReadValue() // it is wrong either way
		return fmt.Errorf("expected JSON that starts with %v, got %.40s", opening, []byte(value))
	}
	_, err := decoder.ReadToken()
	return err
}

// eachField goes through an object without holding all of it, so that a mistake costs little. It skips null fields.
func eachField(decoder *jsontext.Decoder, visit func(name string, value []byte) error) error {
	if err := enter(decoder, '{'); err != nil {
		return err
	}
	for seen := make([]string, 0, 8); ; {
		token, err := decoder.ReadToken()
		if err != nil || token.Kind() == '}' {
			return unreadable(err)
		}
		name := token.String()
		if slices.Contains(seen, name) {
			return fmt.Errorf("%s is given twice", tomlfile.Quote(name))
		}
		value, err := decoder.ReadValue()
		if err != nil {
			return unreadable(err)
		}
		if value.Kind() == 'n' {
			continue
		}
		if err := visit(name, value); err != nil {
			return err
		}
		seen = append(seen, name)
	}
}

func unreadable(err error) error {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		err = fmt.Errorf("at byte %d: %w", syntax.ByteOffset, syntax.Err)
	}
	return httpapi.Unreadable(err)
}

// set copies what it keeps of a value.
func (d *draft) set(name string, value []byte) (err error) {
	content, isText := make([]byte, 0, len(value)), value[0] == '"'
	if isText {
		content, _ = jsontext.AppendUnquote(content, value) // it fails only for half of a surrogate pair, which it replaces
	} else {
		content = append(content, value...)
	}
	var address **string
	switch name {
	case "exchange":
		address = &d.exchange
	case "key":
		address = &d.key
	case "queue":
		address = &d.queue
	}
	at := slices.IndexFunc(translate.Properties, func(p translate.Property) bool { return p.HTTP == name })
	switch {
	case d.hasBody && (name == "body" || name == "body_base64"):
		return errors.New(`give "body" or "body_base64", not both`)
	case name == "body":
		d.body, d.hasBody, d.bodyIsJSON = content, true, !isText
	case name == "headers":
		d.properties.Headers, err = parseTable(value)
	case address == nil && at < 0 && name != "body_base64":
		known := []string{"exchange", "key", "queue", "body", "body_base64", "headers", "messages"}
		for _, property := range translate.Properties {
			known = append(known, property.HTTP)
		}
		return fmt.Errorf("unknown field %s; %s", tomlfile.Quote(name), tomlfile.Suggest(name, known))
	case value[0] == '{' || value[0] == '[' || at < 0 && !isText:
		err = fmt.Errorf("it cannot be %.40s", value)
	case address != nil:
		*address = new(string(content))
	case at >= 0:
		err = translate.Properties[at].Set(&d.properties, string(content))
	default:
		d.body, err = base64.StdEncoding.AppendDecode(nil, content)
		d.hasBody = true
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func parseTable(text []byte) (props.Table, error) {
	if len(text) > maxTableJSONBytes {
		return nil, fmt.Errorf("it takes %d bytes, and the limit is %d", len(text), maxTableJSONBytes)
	}
	return translate.ParseTable(text)
}

func (d *draft) inherit(outer *draft) {
	if d.queue != nil {
		return
	}
	if d.exchange == nil {
		d.exchange, d.queue = outer.exchange, outer.queue
	}
	if d.key == nil {
		d.key = outer.key
	}
}

func (d *draft) publication() (p broker.Publication, err error) {
	switch {
	case d.queue != nil && d.exchange == nil && d.key == nil:
		p.Key = *d.queue
	case d.queue != nil || d.exchange == nil:
		return p, errors.New(`give either "queue", or "exchange" and "key"`)
	case d.key != nil:
		p.Key = *d.key
		fallthrough
	default:
		p.Exchange = *d.exchange
	}
	if d.bodyIsJSON && d.properties.ContentType == "" {
		d.properties.ContentType = "application/json"
	}
	p.Body, p.NeedsQueue = d.body, d.queue != nil
	err = errors.Join(translate.CheckName("the exchange", p.Exchange), translate.CheckName("the key", p.Key), translate.Encode(&p.Message, &d.properties))
	return p, err
}
