package rpc

import (
	"bytes"
	"compress/flate"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/ecdh"
	"crypto/hpke"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"
)

// A private call is made of ordinary ones, which are signed if they pass a relay:
//
//	TOPIC/key   fetches the far site's public key, and so shows that it can be reached before anything is done
//	TOPIC       carries HPKE(reply key | request), and is answered with ticket (8) | size (8) | the first piece
//	TOPIC/more  carries ticket (8) | offset (8), and is answered with the next piece
//
// The pieces add up to the reply, deflated and then encrypted under the reply key. They are small, so that a long
// reply does not hold up the other control frames of a slow link.
const (
	// MaxPrivateReplyBytes bounds the reply to a private call.
	MaxPrivateReplyBytes = 16 << 20

	keyTopic, moreTopic = "/key", "/more"
	privateInfo         = "ferry-private-call 1"
	replyKeyBytes       = 16
	pieceHeaderBytes    = 16
	pieceBytes          = 64 << 10

	reachTimeout = 10 * time.Second
	// A reply is kept for holdTime, or until its last piece is fetched.
	holdTime     = time.Minute
	maxHeldBytes = 2 * MaxPrivateReplyBytes
)

// NotSentError is the failure of a private call whose request never left. After any other, the request may have been carried out.
type NotSentError struct{ error }

// Unwrap gives the cause.
func (e NotSentError) Unwrap() error { return e.error }

var errMalformed = errors.New("a private question or its answer is malformed")

// CallPrivately is a call that no relay can read, and whose reply may be long.
func (r *Router) CallPrivately(ctx context.Context, site, topic string, request []byte) ([]byte, error) {
	call := func(ctx context.Context, topic string, body []byte) ([]byte, error) {
		reply, err := r.Send(Request{To: site, Topic: topic, Body: body}).Wait(ctx)
		return reply.Body, err
	}
	reaching, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	encodedKey, err := call(reaching, topic+keyTopic, nil)
	if err != nil {
		return nil, NotSentError{err}
	}
	replyKey := make([]byte, replyKeyBytes)
	_, _ = rand.Read(replyKey) // it cannot fail
	if request, err = sealRequest(encodedKey, slices.Concat(replyKey, request)); err != nil {
		return nil, NotSentError{err}
	}
	first, err := call(ctx, topic, request)
	if err != nil {
		return nil, err
	}
	if len(first) < pieceHeaderBytes {
		return nil, errMalformed
	}
	ticket, size, sealed := first[:8:8], binary.BigEndian.Uint64(first[8:]), slices.Clip(first[pieceHeaderBytes:])
	if size > maxHeldBytes {
		return nil, errMalformed
	}
	for uint64(len(sealed)) < size {
		piece, err := call(ctx, topic+moreTopic, binary.BigEndian.AppendUint64(ticket, uint64(len(sealed))))
		if err != nil {
			return nil, err
		}
		if len(piece) == 0 {
			return nil, errMalformed
		}
		sealed = append(sealed, piece...)
	}
	return openPrivateReply(replyKey, sealed)
}

// HandlePrivately sets the handler of a topic's private calls. Its reply must not pass MaxPrivateReplyBytes.
func (r *Router) HandlePrivately(topic string, handler Handler) {
	key := sync.OnceValues(hpke.DHKEM(ecdh.X25519()).GenerateKey)
	held := &heldReplies{byTicket: map[uint64]*heldReply{}}
	r.Handle(topic+keyTopic, func(context.Context, string, []byte) ([]byte, error) {
		private, err := key()
		if err != nil {
			return nil, err
		}
		return private.PublicKey().Bytes(), nil
	})
	r.Handle(topic+moreTopic, held.nextPiece)
	r.Handle(topic, func(ctx context.Context, from string, sealed []byte) ([]byte, error) {
		private, err := key()
		if err != nil {
			return nil, err
		}
		opened, err := hpke.Open(private, hpke.HKDFSHA256(), hpke.AES128GCM(), []byte(privateInfo), sealed)
		if err != nil || len(opened) < replyKeyBytes {
			return nil, fmt.Errorf("%s cannot read the question, and may just have restarted", r.Self)
		}
		reply, err := handler(ctx, from, opened[replyKeyBytes:])
		if err != nil {
			return nil, err
		}
		return held.firstPiece(from, sealPrivateReply(opened[:replyKeyBytes], reply))
	})
}

func sealRequest(encodedKey, request []byte) ([]byte, error) {
	key, err := hpke.DHKEM(ecdh.X25519()).NewPublicKey(encodedKey)
	if err != nil {
		return nil, err
	}
	return hpke.Seal(key, hpke.HKDFSHA256(), hpke.AES128GCM(), []byte(privateInfo), request)
}

func replyCipher(key []byte) cipher.AEAD {
	block, _ := aes.NewCipher(key) // the key's size is fixed
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return aead
}

func sealPrivateReply(key, reply []byte) []byte {
	var deflated bytes.Buffer
	w, _ := flate.NewWriter(&deflated, flate.DefaultCompression) // the level is valid, and a buffer takes every write
	_, _ = w.Write(reply)
	_ = w.Close()
	return replyCipher(key).Seal(nil, nil, deflated.Bytes(), nil)
}

func openPrivateReply(key, sealed []byte) ([]byte, error) {
	deflated, err := replyCipher(key).Open(nil, nil, sealed, nil)
	if err != nil {
		return nil, errMalformed
	}
	reply, err := io.ReadAll(io.LimitReader(flate.NewReader(bytes.NewReader(deflated)), MaxPrivateReplyBytes+1))
	if err != nil || len(reply) > MaxPrivateReplyBytes {
		return nil, errMalformed
	}
	return reply, nil
}

// heldReplies are the long replies whose callers have yet to fetch the rest.
type heldReplies struct {
	mu         sync.Mutex
	byTicket   map[uint64]*heldReply
	bytes      int
	lastTicket uint64
}

type heldReply struct {
	caller string
	sealed []byte
	expiry *time.Timer
}

func (h *heldReplies) firstPiece(caller string, sealed []byte) ([]byte, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lastTicket++
	ticket := h.lastTicket
	if len(sealed) > pieceBytes {
		if h.bytes+len(sealed) > maxHeldBytes {
			return nil, errors.New("too many long answers are on their way; try again in a minute")
		}
		h.bytes += len(sealed)
		h.byTicket[ticket] = &heldReply{caller, sealed, time.AfterFunc(holdTime, func() {
			h.mu.Lock()
			defer h.mu.Unlock()
			h.dropLocked(ticket)
		})}
	}
	header := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, ticket), uint64(len(sealed)))
	return append(header, sealed[:min(len(sealed), pieceBytes)]...), nil
}

func (h *heldReplies) nextPiece(_ context.Context, caller string, request []byte) ([]byte, error) {
	if len(request) != pieceHeaderBytes {
		return nil, errMalformed
	}
	ticket, offset := binary.BigEndian.Uint64(request), binary.BigEndian.Uint64(request[8:])
	h.mu.Lock()
	defer h.mu.Unlock()
	held := h.byTicket[ticket]
	if held == nil || held.caller != caller || offset > uint64(len(held.sealed)) {
		return nil, errors.New("the rest of the answer is no longer kept")
	}
	rest := held.sealed[offset:]
	if len(rest) <= pieceBytes {
		h.dropLocked(ticket)
	}
	return rest[:min(len(rest), pieceBytes)], nil
}

func (h *heldReplies) dropLocked(ticket uint64) {
	if held := h.byTicket[ticket]; held != nil {
		held.expiry.Stop()
		h.bytes -= len(held.sealed)
		delete(h.byTicket, ticket)
	}
}
