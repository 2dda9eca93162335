package mesh

import "github.com/ferrymq/ferry/federation/internal/peering"

// Stripes is nil unless the link runs over QUIC and both ends offered to stripe.
// If it is not nil, the stream for messages carries chunks, not frames.
func (l *Link) Stripes() *peering.Stripes {
	if !l.session.striped {
		return nil
	}
	return l.mesh.endpoint.Stripes(l.session.conn)
}
