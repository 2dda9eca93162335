// Package rpc lets one site call another over the live path between them. Relays pass a request on
// hop by hop, and the reply retraces its path. Nothing is stored or repeated.
//
// The Router owns the pending calls, the handlers, and what each metered link may spend on routine
// calls. The mesh hands it the messages that arrive; the monitor and the node make calls.
// A call that passes a relay is signed at both ends (see signed.go), and the requests being handled are bounded in count and size.
package rpc

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/federation/internal/signing"
	"github.com/ferrymq/ferry/federation/internal/transport"
	"github.com/ferrymq/ferry/federation/internal/transport/pace"
)

const (
	// Timeout is the longest that anyone waits for a reply, or works on one.
	Timeout = 30 * time.Second

	maxHandling      = 512
	maxHandlingBytes = 8 << 20 // in the requests being handled
	maxReasonBytes   = 256
	// usualReplyBytes is paid with a routine request, so that many at once cannot overdraw a metered link.
	usualReplyBytes = 640
)

// ErrOverBudget says that a metered link on the way has spent its budget for routine requests.
var ErrOverBudget = errors.New("a metered link on the way has spent its allowance for routine questions")

// ErrNoReply says that a request went out and nothing came back.
var ErrNoReply = errors.New("no answer came in time")

// Handler handles the requests of one topic. It runs in a goroutine of its own.
type Handler func(ctx context.Context, from string, request []byte) ([]byte, error)

// Request is for one other site. Nothing of it is stored, and it is never repeated.
type Request struct {
	To, Topic string
	Body      []byte
	// Routine marks one that nobody typed. It crosses metered links only within their budget.
	Routine bool
	// Path lists the sites to pass, ending with To. If it is empty, the request takes the live path.
	Path []string
}

// Reply is what a handler returned.
type Reply struct {
	Body    []byte
	Metered bool // it crossed a metered link
}

// Link is a link that is up, as far as calls need it.
type Link interface {
	Peer() string
	Metered() bool
	// CarriedBytes counts all that has crossed to and from this peer.
	CarriedBytes() int64
	// Post queues an encoded message without waiting, and reports false if it does not fit.
	Post(message []byte) bool
}

// Config connects a Router to the network. No function may block or call the Router.
type Config struct {
	Self    string
	IsRelay func(site string) bool
	// LinkTo gives the link to a neighbour, and Toward the first link of the live path to a site. Both give nil if there is none.
	LinkTo, Toward func(site string) Link
	// Signer must be set before a call passes a relay.
	Signer *signing.Signer
	// Running counts the handlers' goroutines.
	Running *sync.WaitGroup
}

// Router makes, relays and handles one site's calls. It is safe for concurrent use.
type Router struct {
	Config
	ctx context.Context

	mu                      sync.Mutex
	handlers                map[string]Handler
	pending                 map[uint64]*Pending
	budgets                 map[string]*pace.Budget // by neighbour
	handling, handlingBytes int
	challenges              challenges
}

// NewRouter returns a router whose calls and handlers end with ctx.
func NewRouter(ctx context.Context, config Config) *Router {
	return &Router{Config: config, ctx: ctx, challenges: newChallenges(), handlers: map[string]Handler{}, pending: map[uint64]*Pending{}, budgets: map[string]*pace.Budget{}}
}

// Handle sets the handler of a topic.
func (r *Router) Handle(topic string, handler Handler) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.handlers[topic] = handler
}

// Pending is a call on its way. Wait must be called once.
type Pending struct {
	router  *Router
	request message
	reply   chan message

	// These belong to the router's mutex.
	relayed   bool
	link      Link   // by which it leaves
	signature []byte // of a relayed request, once its challenge has come
}

// Send starts a call along the live path to its site.
func (r *Router) Send(q Request) *Pending {
	r.mu.Lock()
	defer r.mu.Unlock()
	request := message{kind: kindRequest, id: transport.Random(), routine: q.Routine, topic: q.Topic, to: q.To, route: q.Path, body: q.Body}
	p := &Pending{router: r, request: request, reply: make(chan message, 1), link: r.nextLink(request)}
	r.pending[request.id] = p
	if len(q.Body) > MaxBodyBytes {
		r.declineLocked(request, "the question is over the limit of %d bytes", MaxBodyBytes)
		return p
	}
	if p.relayed = p.link != nil && p.link.Peer() != q.To; p.relayed {
		request.topic, request.body = challengeTopic, nil
	}
	r.forwardLocked(request, p.link)
	return p
}

// Wait gives up when ctx ends, or after Timeout.
func (p *Pending) Wait(ctx context.Context) (Reply, error) {
	r := p.router
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.pending, p.request.id)
	}()
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	select {
	case reply := <-p.reply:
		switch reply.kind {
		case kindReply:
			return Reply{reply.body, reply.metered}, nil
		case kindOverBudget:
			return Reply{}, ErrOverBudget
		}
		return Reply{}, errors.New(string(reply.body[:min(len(reply.body), maxReasonBytes)]))
	case <-ctx.Done():
	case <-r.ctx.Done():
	}
	return Reply{}, ErrNoReply
}

// Receive takes a message from a link, or only checks it if link is nil. After an error the connection must end.
func (r *Router) Receive(link Link, data []byte) error {
	msg, err := decodeMessage(data)
	if err != nil {
		return fmt.Errorf("read a request or a reply: %w", err)
	}
	if link == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	last, from := msg.path[len(msg.path)-1], link.Peer()
	if msg.kind != kindRequest {
		if msg.routine && link.Metered() {
			r.budgetLocked(from).Spend(len(data) - usualReplyBytes)
		}
		if last == r.Self && (from == msg.to || r.IsRelay(from)) {
			if msg.path = msg.path[:len(msg.path)-1]; len(msg.path) > 0 {
				r.returnLocked(msg)
			} else {
				r.answeredLocked(from, msg)
			}
		}
		return nil
	}
	switch {
	case last != from || len(msg.path) > 1 && !r.IsRelay(from): // only a relay may speak for others
	case msg.to == r.Self:
		r.handleLocked(msg)
	case !r.IsRelay(r.Self):
		r.declineLocked(msg, "%s is no relay", r.Self)
	default:
		r.forwardLocked(msg, r.nextLink(msg))
	}
	return nil
}

// answeredLocked takes a reply to one of this site's own calls.
func (r *Router) answeredLocked(from string, msg message) {
	p := r.pending[msg.id]
	switch {
	case p == nil || !p.relayed && from != p.request.to:
	case !p.relayed || msg.kind == kindOverBudget:
		r.returnLocked(msg)
	case msg.kind != kindReply:
		r.returnLocked(msg.reply(kindFailure, append([]byte("not verified: "), msg.body...)))
	case p.signature != nil:
		r.returnLocked(r.openReply(p, msg))
	case len(msg.body) == challengeBytes:
		request := p.request
		p.signature, request.prepaid = r.signRequest(&request, msg.body), true
		r.forwardLocked(request, p.link)
	}
}

func (r *Router) nextLink(msg message) Link {
	if len(msg.route) > 0 {
		return r.LinkTo(msg.route[0])
	}
	return r.Toward(msg.to)
}

// forwardLocked moves a request one hop.
func (r *Router) forwardLocked(msg message, link Link) {
	switch {
	case link == nil:
		r.declineLocked(msg, "no working path leads there from %s", r.Self)
	case len(msg.path) == maxHops:
		r.declineLocked(msg, "it is more than %d links away", maxHops)
	case slices.Contains(msg.path, link.Peer()):
		r.declineLocked(msg, "the path is changing at %s", r.Self)
	case msg.routine && link.Metered() && !r.affordsLocked(link, msg):
		r.returnLocked(msg.reply(kindOverBudget, nil))
	default:
		onward := msg
		onward.path, onward.route = append(slices.Clone(msg.path), r.Self), msg.route[min(1, len(msg.route)):]
		if !post(link, onward) {
			r.declineLocked(msg, "too many questions wait at %s", r.Self)
		}
	}
}

func (r *Router) declineLocked(msg message, format string, args ...any) {
	r.returnLocked(msg.reply(kindFailure, fmt.Appendf(nil, format, args...)))
}

// returnLocked moves a reply one hop. One that cannot go on is dropped, and its caller runs out of time.
func (r *Router) returnLocked(msg message) {
	if len(msg.path) > 0 {
		if link := r.LinkTo(msg.path[len(msg.path)-1]); link != nil && (msg.to == r.Self || msg.kind != kindReply || r.IsRelay(r.Self)) {
			post(link, msg)
		}
	} else if p := r.pending[msg.id]; p != nil {
		delete(r.pending, msg.id)
		p.reply <- msg
	}
}

func (r *Router) handleLocked(msg message) {
	if msg.topic == challengeTopic {
		r.returnLocked(msg.reply(kindReply, r.challenges.give(msg.path[0])))
		return
	}
	finish := msg.reply
	if len(msg.path) > 1 {
		signature, refusal := r.openRequestLocked(&msg)
		if refusal != "" {
			r.declineLocked(msg, "%s", refusal)
			return
		}
		finish = func(kind uint64, body []byte) message { return r.signReply(msg.reply(kind, body), signature) }
	}
	fail := func(format string, args ...any) message {
		return finish(kindFailure, fmt.Appendf(nil, format, args...))
	}
	handler := r.handlers[msg.topic]
	switch {
	case handler == nil:
		r.returnLocked(fail("%s does not know the question: it is starting, or runs an older Ferry", r.Self))
		return
	case r.handling == maxHandling || r.handlingBytes+len(msg.body) > maxHandlingBytes:
		r.returnLocked(fail("%s is busy with other questions", r.Self))
		return
	}
	r.handling++
	r.handlingBytes += len(msg.body)
	r.Running.Go(func() {
		ctx, cancel := context.WithTimeout(r.ctx, Timeout)
		defer cancel()
		var reply message
		switch body, err := handler(ctx, msg.path[0], msg.body); {
		case err != nil:
			reply = fail("%.*s", maxReasonBytes, err.Error())
		case len(body) > MaxBodyBytes:
			reply = fail("the answer is over the limit of %d bytes", MaxBodyBytes)
		default:
			reply = finish(kindReply, body)
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.handling--
		r.handlingBytes -= len(msg.body)
		r.returnLocked(reply)
	})
}

func (r *Router) budgetLocked(peer string) *pace.Budget {
	if r.budgets[peer] == nil {
		r.budgets[peer] = new(pace.Budget)
	}
	return r.budgets[peer]
}

// affordsLocked pays for a routine request and its likely reply, unless the budget of this metered link is spent.
func (r *Router) affordsLocked(link Link, request message) bool {
	budget := r.budgetLocked(link.Peer())
	if budget.Wait(link.CarriedBytes()) > 0 && !request.prepaid {
		return false
	}
	budget.Spend(len(request.body) + pace.DeliveryBytes + usualReplyBytes)
	return true
}

func post(link Link, msg message) bool {
	msg.metered = msg.metered || link.Metered()
	return link.Post(msg.encode())
}
