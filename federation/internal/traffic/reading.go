package traffic

import (
	"io"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/federation/internal/transport/stripe"
)

// reading notes when a link last brought bytes, so that a batch which takes long to cross counts as progress.
type reading struct {
	began           time.Time
	readAt, wholeAt atomic.Int64 // since began
}

func (r *reading) noteWhole() { r.wholeAt.Store(int64(time.Since(r.began))) }

func (r *reading) sinceMillis() *int64 {
	if at := r.readAt.Load(); at > r.wholeAt.Load() {
		return new((time.Since(r.began) - time.Duration(at)).Milliseconds())
	}
	return nil
}

type timedReader struct {
	io.Reader
	*reading
}

func (r timedReader) Read(buffer []byte) (int, error) {
	n, err := r.Reader.Read(buffer)
	if n > 0 {
		r.readAt.Store(int64(time.Since(r.began)))
	}
	return n, err
}

type timedStripe struct {
	stripe.Conn
	reading *reading
}

func (s timedStripe) Read(buffer []byte) (int, error) {
	return timedReader{s.Conn, s.reading}.Read(buffer)
}
