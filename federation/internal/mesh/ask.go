package mesh

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation/internal/transport"
)

const (
	// AnswerTimeout is the longest that anyone waits for an answer, or works on one.
	AnswerTimeout = 30 * time.Second

	maxAnswering    = 512
	maxAnswerMemory = 8 << 20 // in the questions being answered
	maxMailBytes    = 8 << 20 // waiting for one link
	maxReasonBytes  = 256
	// usualAnswerBytes is paid with a routine question, so that many at once cannot overdraw a metered link.
	usualAnswerBytes = 640
)

// ErrThrift says that a metered link on the way has spent its allowance for routine questions.
var ErrThrift = errors.New("a metered link on the way has spent its allowance for routine questions")

// ErrNoAnswer says that a question went out and nothing came back.
var ErrNoAnswer = errors.New("no answer came in time")

// Answerer answers the questions of one topic. It runs in a goroutine of its own.
type Answerer func(ctx context.Context, from string, question []byte) ([]byte, error)

// Question is for one other site. Nothing of it is stored, and it is never repeated.
type Question struct {
	To, Topic string
	Body      []byte
	// Routine marks one that nobody typed. It crosses metered links only within their allowance.
	Routine bool
}

// Answer is a site's reply.
type Answer struct {
	Body    []byte
	Metered bool // it crossed a metered link
}

// Pending is a question on its way. Wait must be called once.
type Pending struct {
	mesh  *Mesh
	id    uint64
	reply chan letter
}

// desk holds the questions that a site has asked, and those that it is answering. The mesh's mutex guards it.
type desk struct {
	answerers              map[string]Answerer
	pending                map[uint64]*Pending
	answering, answerBytes int
}

// Handle sets who answers a topic.
func (m *Mesh) Handle(topic string, answerer Answerer) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.desk.answerers == nil {
		m.desk.answerers = map[string]Answerer{}
	}
	m.desk.answerers[topic] = answerer
}

// Pose sends a question along the live path to its site.
func (m *Mesh) Pose(q Question) *Pending {
	m.mu.Lock()
	defer m.mu.Unlock()
	p := &Pending{mesh: m, id: transport.Random(), reply: make(chan letter, 1)}
	if m.desk.pending == nil {
		m.desk.pending = map[uint64]*Pending{}
	}
	m.desk.pending[p.id] = p
	m.passOn(letter{kind: questionLetter, id: p.id, routine: q.Routine, topic: q.Topic, to: q.To, body: q.Body})
	return p
}

// Wait gives up when ctx ends, or after AnswerTimeout.
func (p *Pending) Wait(ctx context.Context) (Answer, error) {
	m := p.mesh
	defer func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.desk.pending, p.id)
	}()
	ctx, cancel := context.WithTimeout(ctx, AnswerTimeout)
	defer cancel()
	select {
	case reply := <-p.reply:
		switch reply.kind {
		case answerLetter:
			return Answer{reply.body, reply.metered}, nil
		case thriftLetter:
			return Answer{}, ErrThrift
		}
		return Answer{}, errors.New(string(reply.body[:min(len(reply.body), maxReasonBytes)]))
	case <-ctx.Done():
	case <-m.ctx.Done():
	}
	return Answer{}, ErrNoAnswer
}

func (m *Mesh) receiveLetter(s *session, data []byte) error {
	l, err := decodeLetter(data)
	if err != nil {
		return fmt.Errorf("read a question or an answer: %w", err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	link := s.peer.link()
	if link == nil || link.session != s {
		return nil
	}
	last, from := l.path[len(l.path)-1], s.conn.Peer
	if l.kind != questionLetter {
		if l.routine && link.Settings().Metered {
			s.peer.questions.spend(len(data) - usualAnswerBytes)
		}
		if last == m.self && (from == l.to || m.isRelay(from)) {
			l.path = l.path[:len(l.path)-1]
			m.passBack(l)
		}
		return nil
	}
	switch {
	case last != from || len(l.path) > 1 && !m.isRelay(from): // only a relay may speak for others
	case l.to == m.self:
		m.answer(l)
	case !m.isRelay(m.self):
		m.decline(l, "%s is no relay", m.self)
	default:
		m.passOn(l)
	}
	return nil
}

func (m *Mesh) isRelay(name string) bool {
	site, _ := m.current.Load().Topology.Site(name)
	return site.Relay
}

// passOn moves a question one hop. Like all below, it needs m.mu.
func (m *Mesh) passOn(l letter) {
	route := m.routes[l.to]
	next := m.peers[route.Next]
	link := next.link()
	switch {
	case len(l.body) > MaxLetterBytes:
		m.decline(l, "the question is over the limit of %d bytes", MaxLetterBytes)
	case !route.Live || link == nil:
		m.decline(l, "no working path leads there from %s", m.self)
	case len(l.path) == maxLetterHops:
		m.decline(l, "it is more than %d links away", maxLetterHops)
	case slices.Contains(l.path, route.Next):
		m.decline(l, "the path is changing at %s", m.self)
	case l.routine && link.Settings().Metered && !next.affords(len(l.body)):
		m.passBack(l.reply(thriftLetter, nil))
	default:
		onward := l
		onward.path = append(slices.Clone(l.path), m.self)
		if !link.post(onward) {
			m.decline(l, "too many questions wait at %s", m.self)
		}
	}
}

func (m *Mesh) decline(l letter, format string, args ...any) {
	m.passBack(l.reply(failureLetter, fmt.Appendf(nil, format, args...)))
}

// passBack moves a reply one hop. One that cannot go on is dropped, and its asker runs out of time.
func (m *Mesh) passBack(l letter) {
	if len(l.path) > 0 {
		if link := m.peers[l.path[len(l.path)-1]].link(); link != nil && (l.to == m.self || l.kind != answerLetter || m.isRelay(m.self)) {
			link.post(l)
		}
	} else if p := m.desk.pending[l.id]; p != nil {
		delete(m.desk.pending, l.id)
		p.reply <- l
	}
}

func (m *Mesh) answer(l letter) {
	answerer := m.desk.answerers[l.topic]
	switch {
	case answerer == nil:
		m.decline(l, "%s does not know the question: it is starting, or runs an older Ferry", m.self)
		return
	case m.desk.answering == maxAnswering || m.desk.answerBytes+len(l.body) > maxAnswerMemory:
		m.decline(l, "%s is busy with other questions", m.self)
		return
	}
	m.desk.answering++
	m.desk.answerBytes += len(l.body)
	m.running.Go(func() {
		ctx, cancel := context.WithTimeout(m.ctx, AnswerTimeout)
		defer cancel()
		body, err := answerer(ctx, l.path[0], l.body)
		m.mu.Lock()
		defer m.mu.Unlock()
		m.desk.answering--
		m.desk.answerBytes -= len(l.body)
		switch {
		case err != nil:
			m.decline(l, "%.*s", maxReasonBytes, err.Error())
		case len(body) > MaxLetterBytes:
			m.decline(l, "the answer is over the limit of %d bytes", MaxLetterBytes)
		default:
			m.passBack(l.reply(answerLetter, body))
		}
	})
}

// affords pays for a routine question and its likely answer, if the allowance of this metered link is not spent.
func (p *peer) affords(questionBytes int) bool {
	stats := p.session.conn.Stats()
	if p.questions.wait(p.sentBytes+p.receivedBytes+stats.SentBytes+stats.ReceivedBytes) > 0 {
		return false
	}
	p.questions.spend(questionBytes + deliveryBytes + usualAnswerBytes)
	return true
}

// post reports false if too much waits for the link already.
func (l *Link) post(mail letter) bool {
	s := l.session
	if len(s.mail)+len(mail.body) > maxMailBytes {
		return false
	}
	mail.metered = mail.metered || l.Settings().Metered
	encoded := mail.encode()
	if len(encoded) > maxFrameBytes {
		return false
	}
	s.mail = appendFrame(s.mail, letterFrame, encoded)
	s.wake.raise()
	return true
}
