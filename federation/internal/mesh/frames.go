package mesh

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/ferrymq/ferry/federation/internal/identity"
)

// The range of link protocols that this release speaks.
const (
	oldestProtocol = 1
	newestProtocol = 1
)

// A control frame is a kind, a length as a varint, and that many bytes.
// Readers skip kinds, and JSON fields, that they do not know.
const (
	helloFrame byte = iota + 1
	announcementFrame
	versionFrame
	recordFrame
	patchFrame
	trialFrame
	callFrame
	challengeFrame
	responseFrame
	clockFrame
	directoryFrame
)

const (
	maxFrameBytes = 1 << 20
	maxHashDigits = 128
)

// hello is the first frame in each direction.
type hello struct {
	OldestProtocol int    `json:"oldest_protocol"`
	NewestProtocol int    `json:"newest_protocol"`
	Boot           uint64 `json:"boot"`
	// Term is the Raft term in which the sender leads a replicated site.
	Term uint64 `json:"term,omitempty"`
	// Connection is the dialler's name for this connection, and Replaces the
	// name of the last one that it had with this peer.
	Connection uint64 `json:"connection,omitempty"`
	Replaces   uint64 `json:"replaces,omitempty"`
	// Stripes offers to spread messages over several connections.
	Stripes bool `json:"stripes,omitempty"`
	// Compact offers to read predicted and split frames.
	Compact bool `json:"compact,omitempty"`
	// Directory offers to reconcile the directory.
	Directory bool `json:"directory,omitempty"`
	announcement
}

// announcement is what a site tells its peers at the handshake and after each change.
type announcement struct {
	// Version is the newest on the sender's disk.
	Version identity.Ref `json:"version"`
	// Effect is what that version puts in force.
	Effect identity.Effect `json:"effect,omitzero"`
	// Linked is set if that version joins the two sites by a link.
	Linked bool `json:"linked"`
	// Unreadable is a newer version that the sender has had to refuse.
	Unreadable identity.Ref `json:"unreadable,omitzero"`
	// Lost are the conflicting versions that Version has beaten.
	Lost []identity.Ref `json:"lost,omitempty"`
	// Revoked are the revocations that Version lacks.
	Revoked identity.Revocations `json:"revoked,omitempty"`
	Address string               `json:"address,omitempty"`
}

// check refuses versions that could not be passed on, in records, or shown to an operator.
func (a announcement) check() error {
	for _, version := range append([]identity.Ref{a.Version, a.Unreadable}, a.Lost...) {
		if len(version.Hash) > maxHashDigits || strings.Trim(version.Hash, "0123456789abcdef") != "" {
			return fmt.Errorf("a topology version's hash must be at most %d hexadecimal digits", maxHashDigits)
		}
	}
	return nil
}

func appendFrame(out []byte, kind byte, body []byte) []byte {
	return append(binary.AppendUvarint(append(out, kind), uint64(len(body))), body...)
}

func appendJSONFrame(out []byte, kind byte, value any) []byte {
	body, _ := json.Marshal(value) // both frames hold only plain values
	return appendFrame(out, kind, body)
}

func readFrame(in *bufio.Reader) (kind byte, body []byte, err error) {
	if kind, err = in.ReadByte(); err != nil {
		return 0, nil, err
	}
	size, err := binary.ReadUvarint(in)
	if err != nil {
		return 0, nil, err
	}
	limit := uint64(maxFrameBytes)
	if kind == versionFrame {
		limit = identity.MaxVersionBytes
	}
	if size > limit {
		return 0, nil, fmt.Errorf("a control frame of %d bytes is over the limit of %d", size, limit)
	}
	// Memory is committed as bytes arrive, not on the length's word.
	buffer := bytes.NewBuffer(make([]byte, 0, min(size, 64<<10)+bytes.MinRead))
	_, err = io.CopyN(buffer, in, int64(size))
	return kind, buffer.Bytes(), err
}

func readHello(in *bufio.Reader) (hello, error) {
	var theirs hello
	kind, body, err := readFrame(in)
	if err != nil {
		return theirs, err
	}
	if kind != helloFrame {
		return theirs, fmt.Errorf("the handshake began with a frame of kind %d", kind)
	}
	if err := json.Unmarshal(body, &theirs); err != nil {
		return theirs, fmt.Errorf("read the handshake: %w", err)
	}
	if theirs.OldestProtocol > newestProtocol || theirs.NewestProtocol < oldestProtocol {
		return theirs, fmt.Errorf("one site speaks link protocols %d to %d and the other %d to %d; upgrade the older Ferry",
			oldestProtocol, newestProtocol, theirs.OldestProtocol, theirs.NewestProtocol)
	}
	return theirs, theirs.check()
}
