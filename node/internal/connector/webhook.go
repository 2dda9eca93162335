package connector

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/ferrymq/ferry/topology"
	"github.com/ferrymq/ferry/topology/endpoint"
)

const (
	// maxAnswerBytes is how much of an answer is read, so that its connection can be used again.
	maxAnswerBytes = 64 << 10
	excerptBytes   = 200
	// maxRetryAfter keeps one wrong header from stopping a shovel for good.
	maxRetryAfter = 24 * time.Hour
)

// webhook posts messages to an HTTP endpoint.
type webhook struct {
	*endpoint.Webhook
	end    *topology.OutsideEnd
	logins *freshLogin
	// transport is used with no http.Client around it, so no redirect is followed and no error repeats the query.
	transport *http.Transport
}

func (p *pump) serveWebhook() error {
	w := &webhook{Webhook: p.end.Broker.Webhook, end: &p.end, logins: &freshLogin{dir: p.Dir, broker: p.end.Broker}}
	if _, err := w.logins.get(); err != nil {
		return err
	}
	dial := w.logins.dialler(&p.Config)
	w.transport = &http.Transport{
		DialContext: dial, DialTLSContext: dial, DisableCompression: true,
		MaxIdleConnsPerHost: w.Concurrency, IdleConnTimeout: time.Minute, MaxResponseHeaderBytes: maxAnswerBytes,
	}
	defer w.transport.CloseIdleConnections()
	return p.dispatch(p.ctx, w, ordering{lineOf: w.lineOf, concurrency: w.Concurrency})
}

// lineOf gives each key a line of its own, unless keys must share lines to fill batches.
func (w *webhook) lineOf(key string) string {
	if w.Batch == 0 {
		return key
	}
	return strconv.Itoa(int(crc32.ChecksumIEEE([]byte(key)) % uint32(w.Concurrency)))
}

// nextBatch repeats a batch as it was, since it has the same Idempotency-Key only then.
func (w *webhook) nextBatch(held []*parcel) []*parcel {
	if first := held[0]; first.company == 0 {
		first.company = 1
		for bytes := len(first.Message.Body); first.company < min(w.Batch, len(held)); first.company++ {
			if bytes += len(held[first.company].Message.Body); bytes > largeBytes {
				break
			}
		}
	}
	return held[:held[0].company]
}

func (w *webhook) send(ctx context.Context, held []*parcel) error {
	credentials, err := w.logins.get()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, w.Timeout)
	defer cancel()
	batch := w.nextBatch(held)
	request, err := w.newRequest(ctx, batch, credentials)
	if err != nil {
		return w.refuse(batch, err.Error())
	}
	response, err := w.transport.RoundTrip(request)
	switch {
	case err != nil && ctx.Err() != nil:
		return fmt.Errorf("it did not answer within %v", w.Timeout)
	case err != nil:
		return errors.New(credentials.redact(err.Error()))
	}
	answer, _ := io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes)) // the status alone decides
	_ = response.Body.Close()

	code := response.StatusCode
	if code/100 == 2 {
		for _, each := range batch {
			each.finished = true
		}
		return nil
	}
	said := strings.TrimSpace(fmt.Sprintf("it answered %d %s", code, http.StatusText(code)))
	delay, postponed := retryAfter(response.Header, time.Now())
	switch {
	case faultsMessage(code, postponed):
		if excerpt := strings.TrimSpace(credentials.redact(string(answer))); excerpt != "" {
			said += ": " + strings.ToValidUTF8(excerpt[:min(len(excerpt), excerptBytes)], "")
		}
		return w.refuse(batch, said)
	case postponed:
		return &postponement{fmt.Errorf("%s, and asked for a wait of %v", said, delay), delay}
	case code/100 == 3:
		return errors.New(said + ", and redirects are not followed")
	}
	return errors.New(said)
}

// refuse parks a message that went alone. It halves a batch, to find the messages that are at fault.
func (w *webhook) refuse(batch []*parcel, why string) error {
	if half := len(batch) / 2; half > 0 {
		batch[0].company, batch[half].company = half, len(batch)-half
	} else {
		batch[0].refuse(fmt.Sprintf("%s cannot take it: %s", w.end.Broker, why))
	}
	return nil
}

// faultsMessage reports whether a status says that this message will never be taken, though others may be.
// RFC 9110 has a client take a 4xx that it does not know for 400.
func faultsMessage(code int, postponed bool) bool {
	switch code {
	case http.StatusRequestTimeout, http.StatusLocked, http.StatusTooEarly, http.StatusTooManyRequests:
		return false // these pass
	case http.StatusUnauthorized, http.StatusPaymentRequired, http.StatusForbidden, http.StatusNotFound, http.StatusMethodNotAllowed,
		http.StatusNotAcceptable, http.StatusProxyAuthRequired, http.StatusGone, http.StatusMisdirectedRequest, http.StatusUpgradeRequired:
		return false // any message would get these
	case http.StatusConflict, http.StatusRequestEntityTooLarge:
		return !postponed
	}
	return code/100 == 4
}

// retryAfter reads that header in either form. A date counts from the answer's own, since the two clocks may differ.
func retryAfter(header http.Header, now time.Time) (delay time.Duration, ok bool) {
	text := header.Get("Retry-After")
	if text != "" && strings.Trim(text, "0123456789") == "" {
		seconds, _ := strconv.ParseUint(text, 10, 32) // too many digits give the largest value
		return min(time.Duration(seconds)*time.Second, maxRetryAfter), true
	}
	at, err := http.ParseTime(text)
	if err != nil {
		return 0, false
	}
	if theirs, err := http.ParseTime(header.Get("Date")); err == nil {
		now = theirs
	}
	return min(max(at.Sub(now), 0), maxRetryAfter), true
}
