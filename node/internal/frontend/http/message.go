package http

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/ferrymq/ferry/node/internal/broker"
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
	var batch json.RawMessage
	err := eachMember(text, '{', func(name string, value json.RawMessage) error {
		if name == "messages" {
			batch = value
			return nil
		}
		onlyAddress = onlyAddress && (name == "exchange" || name == "key" || name == "queue")
		return outer.set(name, value)
	})
	switch {
	case err != nil:
		return nil, err
	case batch == nil:
		one, err := outer.publication()
		return []broker.Publication{one}, err
	case !onlyAddress:
		return nil, errors.New(`only "exchange", "key" and "queue" may stand beside "messages"`)
	}
	var all []broker.Publication
	err = eachMember(batch, '[', func(_ string, value json.RawMessage) error {
		if len(all) == maxBatch {
			return fmt.Errorf("a batch has at most %d messages", maxBatch)
		}
		inner := draft{properties: translate.Defaults()}
		err := eachMember(value, '{', inner.set)
		inner.inherit(&outer)
		var one broker.Publication
		if err == nil {
			one, err = inner.publication()
		}
		if all = append(all, one); err != nil {
			return fmt.Errorf("message %d: %w", len(all), err)
		}
		return nil
	})
	if err == nil && all == nil {
		err = errors.New(`"messages" is empty`)
	}
	return all, err
}

// eachMember goes through an object or an array without holding all of it, so that a mistake costs little. It skips null fields.
func eachMember(text []byte, opening json.Delim, visit func(name string, value json.RawMessage) error) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	if first, _ := decoder.Token(); first != opening {
		return fmt.Errorf("expected JSON that starts with %v, got %.40s", opening, text)
	}
	var seen []string
	for decoder.More() {
		var name string
		var value json.RawMessage
		if opening == '{' {
			token, _ := decoder.Token() // an error comes again from Decode
			if name, _ = token.(string); slices.Contains(seen, name) {
				return fmt.Errorf("%s is given twice", tomlfile.Quote(name))
			}
		}
		if err := decoder.Decode(&value); err != nil {
			return err
		}
		if opening == '{' && string(value) == "null" {
			continue
		}
		if err := visit(name, value); err != nil {
			return err
		}
		if opening == '{' {
			seen = append(seen, name)
		}
	}
	return nil
}

func (d *draft) set(name string, value json.RawMessage) (err error) {
	text, isText := string(value), value[0] == '"'
	if isText {
		_ = json.Unmarshal(value, &text) // it has been parsed once
	}
	address := map[string]**string{"exchange": &d.exchange, "key": &d.key, "queue": &d.queue}[name]
	at := slices.IndexFunc(translate.Properties, func(p translate.Property) bool { return p.HTTP == name })
	switch {
	case d.hasBody && (name == "body" || name == "body_base64"):
		return errors.New(`give "body" or "body_base64", not both`)
	case name == "body":
		d.body, d.hasBody, d.bodyIsJSON = []byte(text), true, !isText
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
		*address = &text
	case at >= 0:
		err = translate.Properties[at].Set(&d.properties, text)
	default:
		d.body, err = base64.StdEncoding.DecodeString(text)
		d.hasBody = true
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func parseTable(text json.RawMessage) (props.Table, error) {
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
