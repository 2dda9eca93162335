package mesh

import (
	"context"
	"errors"

	"github.com/ferrymq/ferry/federation/internal/transport"
	"github.com/ferrymq/ferry/federation/internal/transport/stripe"
)

// Stripes is nil unless the link runs over QUIC and both ends offered to stripe.
// If it is not nil, the stream for messages carries chunks, not frames.
func (l *Link) Stripes() *transport.Stripes {
	if !l.session.striped {
		return nil
	}
	return l.mesh.endpoint.Stripes(l.session.conn)
}

// MayGoDirect reports whether the link's settings allow a stripe over TCP.
func (l *Link) MayGoDirect() bool {
	settings := l.Settings()
	return settings.Transport == "" && settings.Stripes != 1 && !settings.Metered
}

// DialDirect opens such a stripe, for a link that has Stripes.
func (l *Link) DialDirect(ctx context.Context) (stripe.Extra, error) {
	if l.mesh.config.DialTCP == nil {
		return nil, errors.ErrUnsupported
	}
	return l.Stripes().DialDirect(ctx, l.mesh.config.DialTCP)
}
