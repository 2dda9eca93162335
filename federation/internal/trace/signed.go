package trace

import (
	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/federation/internal/signing"
	"github.com/ferrymq/ferry/store/varint"
)

// Codec turns probes and reports into the frames of one link, and back. It signs those that will pass a relay,
// and verifies those that have, so it runs outside the store's lock.
type Codec struct {
	Signer     *signing.Signer
	Site, Peer string
}

// statement leaves out what changes from hop to hop.
func (p Probe) statement() []byte {
	return append(varint.AppendStrings(varint.Append(nil, p.Trace, p.Launch), p.Root, p.Only, p.Origin, p.Lane, p.To), p.Payload...)
}

func (r Report) statement() []byte {
	r.Signature, r.Since = nil, 0
	return encode(r)
}

// EncodeProbe gives the content of a probe's frame.
func (c Codec) EncodeProbe(p Probe) []byte {
	if p.own && p.To != c.Peer {
		p.Signature = c.Signer.Sign(signing.Probe, p.statement())
	}
	return encode(p)
}

// DecodeProbe also finds out whether the probe's origin sent it.
func (c Codec) DecodeProbe(encoded []byte) (p Probe, err error) {
	err = decode(encoded, &p)
	p.verified = err == nil && (p.Origin == c.Peer || c.Signer.Verify(p.Origin, signing.Probe, p.statement(), p.Signature))
	return p, err
}

// AppendReports appends a frame for each report.
func (c Codec) AppendReports(frames []byte, reports []Report) []byte {
	for _, r := range reports {
		if r.Site == c.Site && r.root != c.Peer {
			r.Signature = c.Signer.Sign(signing.Report, r.statement())
		}
		if encoded := encode(r); len(encoded) <= maxWordBytes {
			frames = wire.AppendFrame(frames, wire.KindHop, encoded)
		}
	}
	return frames
}

// DecodeReport also finds out whether the site that a report names made it.
func (c Codec) DecodeReport(encoded []byte) (r Report, err error) {
	err = decode(encoded, &r)
	r.verified = err == nil && (r.Site == c.Peer || c.Signer.Verify(r.Site, signing.Report, r.statement(), r.Signature))
	return r, err
}
