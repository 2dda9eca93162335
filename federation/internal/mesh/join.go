package mesh

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/federation/internal/transport"
	"github.com/ferrymq/ferry/store"
)

// An applicant's request is in its certificate. It dials several members at once, and sends joinFrame to
// the one that it wants to answer. That sends refusalFrame, or admittedFrame and then versionFrame.
// A site also sends admittedFrame to a peer that it shuts out, once for each admission of that peer's site.
const (
	joinFrame byte = iota + 128
	admittedFrame
	refusalFrame
)

// RefusalError is a member's reason not to admit a machine.
type RefusalError struct{ Member, Reason string }

func (e *RefusalError) Error() string { return e.Member + " refuses: " + e.Reason }

// keepAlive answers the other end's heartbeats, and ends the connection if that falls silent.
func keepAlive(conn *transport.Conn) {
	conn.Serve(transport.Handlers{GossipPacket: func([]byte) {}, GossipStream: func(stream net.Conn) { _ = stream.Close() }})
}

// serveApplicant returns once the applicant has hung up, which shows that it has the whole answer.
func (m *Mesh) serveApplicant(conn *transport.Conn) error {
	var running sync.WaitGroup
	defer running.Wait()
	defer m.endpoint.AwaitHello(conn)()
	timeout := time.AfterFunc(helloTimeout, func() { conn.Close(transport.Silent, "joining took too long") })
	defer timeout.Stop()
	if err := conn.AcceptStreams(conn.Context()); err != nil {
		return conn.Fail(err)
	}
	running.Go(func() { keepAlive(conn) })
	var asked [2]byte
	if _, err := io.ReadFull(conn.Control, asked[:]); err != nil || asked != [2]byte{joinFrame} {
		return conn.Fail(errors.New("the applicant did not ask to join"))
	}
	timeout.Reset(exchangeTimeout)
	var answer []byte
	admission, v, err := m.admitApplicant(conn.Request)
	if refusal, refused := errors.AsType[*RefusalError](err); refused {
		m.log.Warn("an invitation was refused", "for", conn.Request.Site(), "from", conn.RemoteAddr(), "reason", refusal.Reason)
		answer = appendFrame(nil, refusalFrame, []byte(refusal.Reason))
	} else if err != nil {
		return conn.Fail(err)
	} else {
		m.log.Info("a site has joined", "peer", admission.Site(), "key", identity.Fingerprint(admission.Key), "from", conn.RemoteAddr())
		answer = appendFrame(appendFrame(nil, admittedFrame, admission.Bytes()), versionFrame, v.Bytes())
	}
	if _, err := conn.Control.Write(answer); err != nil {
		return conn.Fail(err)
	}
	<-conn.Context().Done()
	return nil
}

// admitApplicant returns once the admission is on disk, so that not even a crash lets an invitation serve twice here.
func (m *Mesh) admitApplicant(request *identity.Request) (a *identity.Admission, v *identity.Version, err error) {
	stored := make(chan struct{})
	m.config.Store.Update(func(tx *store.Tx) {
		m.mu.Lock()
		defer m.mu.Unlock()
		v = m.versions.Latest()
		if a, err = m.considerLocked(request); err == nil {
			m.saveNotesLocked(tx)
			tx.AfterSync(func(*store.Tx) { close(stored) })
		}
	})
	if err != nil {
		return nil, nil, err
	}
	return a, v, m.awaitStored(m.ctx, "the admission", stored)
}

func (m *Mesh) considerLocked(request *identity.Request) (*identity.Admission, error) {
	now := m.config.Clock()
	a, err := m.versions.Keyring().Consider(request, now)
	switch {
	case a != nil:
		return a, nil // even from the machine that it has replaced
	case !m.versions.ListsSelf(m.versions.Latest()):
		return nil, fmt.Errorf("%s is not in the network itself", m.self)
	case err != nil:
		return nil, &RefusalError{m.self, err.Error()}
	}
	if a, err = m.config.Site.Admit(request, now); err != nil {
		return nil, err
	}
	return a, m.addAdmissionLocked(a)
}

// AskToJoin asks the member at the other end of an applicant's connection for an admission and the topology, and closes it.
func AskToJoin(conn *transport.Conn) (admission, version []byte, err error) {
	var running sync.WaitGroup
	defer running.Wait()
	defer conn.Close(transport.InStep, "the applicant is done")
	defer time.AfterFunc(exchangeTimeout, func() { conn.Close(transport.Silent, "joining took too long") }).Stop()
	running.Go(func() { keepAlive(conn) })
	if _, err := conn.Control.Write(appendFrame(nil, joinFrame, nil)); err != nil {
		return nil, nil, conn.Fail(err)
	}
	for in := bufio.NewReader(conn.Control); ; {
		switch kind, body, err := readFrame(in); {
		case err != nil:
			return nil, nil, conn.Fail(err)
		case kind == refusalFrame:
			return nil, nil, &RefusalError{conn.Peer, string(body[:min(len(body), 1<<10)])}
		case kind == admittedFrame:
			admission = body
		case kind == versionFrame:
			return admission, body, nil
		}
	}
}
