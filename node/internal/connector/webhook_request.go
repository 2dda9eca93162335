package connector

import (
	"bytes"
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/net/http/httpguts"

	"github.com/ferrymq/ferry/node/internal/translate"
	"github.com/ferrymq/ferry/topology/endpoint"
)

const (
	idHeader     = "Idempotency-Key"
	originHeader = "x-ferry-origin"
	jsonType     = "application/json"
	// minSigningKeyBytes is the least that Standard Webhooks allows.
	minSigningKeyBytes = 24
)

// newRequest fails only for a message that no request could carry.
func (w *webhook) newRequest(ctx context.Context, batch []*parcel, credentials login) (*http.Request, error) {
	target, err := w.urlFor(batch[0].Message.Key)
	if err != nil {
		return nil, err
	}
	header := http.Header{"User-Agent": {"Ferry"}}
	body := batch[0].Message.Body
	if w.Batch == 0 {
		w.describe(header, batch[0])
	} else {
		body = w.encodeBatch(header, batch)
	}
	for name, value := range w.Headers {
		header.Set(name, value)
	}
	credentials.authorize(header, w.TokenHeader)
	sign(header, body, credentials.signingKeys, time.Now())
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, target, bytes.NewReader(body))
	if err != nil {
		return nil, errors.New("its routing key makes no valid address")
	}
	request.Header = header
	return request, nil
}

// escape leaves only characters that mean nothing in a path, a query or a header.
func escape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }

func (w *webhook) urlFor(key string) (string, error) {
	key = escape(key)
	path := strings.ReplaceAll(w.Path, endpoint.KeyPlaceholder, key)
	// Servers resolve these segments even when they are escaped, which would lead to another resource.
	if path != w.Path && slices.ContainsFunc(strings.Split(w.Path, "/"), func(segment string) bool {
		filled := strings.ReplaceAll(segment, endpoint.KeyPlaceholder, key)
		return filled != segment && (filled == "" || filled == "." || filled == "..")
	}) {
		return "", errors.New(`a routing key that is empty, "." or ".." cannot be part of a path`)
	}
	target := "http://" + strings.TrimSuffix(w.end.Broker.Address, ":80") + path
	if w.end.Broker.TLS {
		target = "https://" + strings.TrimSuffix(w.end.Broker.Address, ":443") + path
	}
	if w.Query != "" {
		target += "?" + strings.ReplaceAll(w.Query, endpoint.KeyPlaceholder, key)
	}
	return target, nil
}

// originOf names the site where a message was published.
func (w *webhook) originOf(origin string) string {
	return cmp.Or(origin, w.end.Sender[strings.LastIndexByte(w.end.Sender, '/')+1:])
}

// describe sets the headers for one message. Their names are fixed, so a publisher cannot choose any.
func (w *webhook) describe(header http.Header, each *parcel) {
	properties := translate.Decode(&each.Message, each.Headers)
	header.Set(idHeader, each.id(w.end))
	header.Set("Ferry-Key", escape(each.Message.Key))
	header.Set("Ferry-Origin", escape(w.originOf(properties.Headers.Text(originHeader))))
	for name, value := range map[string]string{
		"Ferry-Message-Id": escape(properties.MessageID),
		"Content-Type":     properties.ContentType, "Content-Encoding": properties.ContentEncoding,
		"Traceparent": properties.Headers.Text("traceparent"), "Tracestate": properties.Headers.Text("tracestate"),
	} {
		if value != "" && httpguts.ValidHeaderFieldValue(value) {
			header.Set(name, value)
		}
	}
	switch {
	case header.Get("Content-Type") != "":
	case isJSON(each.Message.Body):
		header.Set("Content-Type", jsonType)
	default:
		header.Set("Content-Type", "application/octet-stream")
	}
}

func isJSON(body []byte) bool { return json.Valid(body) && utf8.Valid(body) }

// batchItem is one element of the array that a batch is. It has an id of its own, since a restart may batch it with others.
type batchItem struct {
	ID        string `json:"id"`
	Key       string `json:"key"`
	Origin    string `json:"origin"`
	MessageID string `json:"message_id,omitempty"`
}

// encodeBatch copies each JSON body as it is, where the library would rewrite it.
func (w *webhook) encodeBatch(header http.Header, batch []*parcel) []byte {
	var array []byte
	ids := sha256.New()
	for _, each := range batch {
		properties := translate.Decode(&each.Message, each.Headers)
		item := batchItem{each.id(w.end), each.Message.Key, w.originOf(properties.Headers.Text(originHeader)), properties.MessageID}
		ids.Write([]byte(item.ID))
		object, _ := json.Marshal(item) // strings cannot fail
		array = append(append(array, ','), object[:len(object)-1]...)
		if body := each.Message.Body; isJSON(body) {
			array = fmt.Appendf(array, `,"body":%s}`, body)
		} else {
			array = fmt.Appendf(array, `,"body_base64":"%s"}`, base64.StdEncoding.EncodeToString(body))
		}
	}
	array[0] = '['
	header.Set(idHeader, hex.EncodeToString(ids.Sum(nil)[:16]))
	header.Set("Content-Type", jsonType)
	return append(array, ']')
}

func (l login) authorize(header http.Header, tokenHeader string) {
	if l.password != "" {
		header.Set("Authorization", "Basic "+l.basic())
	}
	if tokenHeader != "" {
		header.Set(tokenHeader, l.token)
	} else if l.token != "" {
		header.Set("Authorization", "Bearer "+l.token)
	}
}

// parseSigningKeys reads one key from each line. Two let an endpoint change its key without refusing anything.
func parseSigningKeys(text string) (keys [][]byte, err error) {
	errForm := errors.New("each line of its signing_key_file must be whsec_ and then at least 24 bytes in base64")
	for line := range strings.FieldsSeq(text) {
		key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(line, "whsec_"))
		if err != nil || len(key) < minSigningKeyBytes {
			return nil, errForm
		}
		keys = append(keys, key)
	}
	if keys == nil {
		return nil, errForm
	}
	return keys, nil
}

// sign adds the headers of Standard Webhooks. The time is that of the attempt, so that a late retry is not taken for a replay.
func sign(header http.Header, body []byte, keys [][]byte, now time.Time) {
	if len(keys) == 0 {
		return
	}
	id, seconds := header.Get(idHeader), strconv.FormatInt(now.Unix(), 10)
	var signatures []string
	for _, key := range keys {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(id + "." + seconds + "."))
		mac.Write(body)
		signatures = append(signatures, "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
	}
	header.Set("Webhook-Id", id)
	header.Set("Webhook-Timestamp", seconds)
	header.Set("Webhook-Signature", strings.Join(signatures, " "))
}
