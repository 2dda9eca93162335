package rpc

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation/internal/signing"
	"github.com/ferrymq/ferry/store/varint"
)

// A call that passes a relay takes two round trips. The caller first fetches a challenge, and signs it with its request.
// The reply is signed with that signature. So neither can be altered, sent elsewhere, kept for later or used twice.
const (
	challengeTopic = "challenge"
	// A challenge is when it was given, and a MAC of that and its caller.
	challengeBytes = 8 + 12
	// envelopeBytes is the most that signing adds to a body.
	envelopeBytes = challengeBytes + signing.Bytes
	// maxRemembered bounds the signed requests that a site takes within one Timeout.
	maxRemembered = 1 << 16
)

// challenges lets each signed request run once, and only soon after it was made. It compares no two sites' clocks.
type challenges struct {
	secret []byte // of this process, so a restart ends them all
	began  time.Time

	used, usedBefore map[call]bool
	turnedAt         time.Duration
}

type call struct {
	caller string
	id     uint64
}

func newChallenges() challenges {
	return challenges{secret: []byte(rand.Text()), began: time.Now(), used: map[call]bool{}}
}

func (c *challenges) give(caller string) []byte { return c.at(time.Since(c.began), caller) }

func (c *challenges) at(given time.Duration, caller string) []byte {
	challenge := binary.BigEndian.AppendUint64(nil, uint64(given))
	mac := hmac.New(sha256.New, c.secret)
	mac.Write(append(slices.Clip(challenge), caller...))
	return mac.Sum(challenge)[:challengeBytes]
}

// redeem reports whether a verified request may run.
func (c *challenges) redeem(challenge []byte, q call) bool {
	now, given := time.Since(c.began), time.Duration(binary.BigEndian.Uint64(challenge))
	if now-c.turnedAt > Timeout {
		c.used, c.usedBefore, c.turnedAt = map[call]bool{}, c.used, now
	}
	if !hmac.Equal(challenge, c.at(given, q.caller)) || now-given > Timeout || c.used[q] || c.usedBefore[q] || len(c.used) >= maxRemembered {
		return false
	}
	c.used[q] = true
	return true
}

func requestStatement(caller string, msg message, challenge, body []byte) []byte {
	return slices.Concat(varint.Append(varint.AppendStrings(nil, caller, msg.to, msg.topic), msg.id), challenge, body)
}

// signRequest puts a challenge and a signature ahead of the body, and returns the signature.
func (r *Router) signRequest(msg *message, challenge []byte) (signature []byte) {
	signature = r.Signer.Sign(signing.Request, requestStatement(r.Self, *msg, challenge, msg.body))
	msg.body = slices.Concat(challenge, signature, msg.body)
	return signature
}

// openRequestLocked takes them off again, or says why the request may not run.
func (r *Router) openRequestLocked(msg *message) (signature []byte, refusal string) {
	const unsigned = "the question lacks its caller's signature: that site runs an older Ferry, or a relay has changed it"
	if len(msg.body) < envelopeBytes {
		return nil, unsigned
	}
	caller, challenge, signature, body := msg.path[0], msg.body[:challengeBytes], msg.body[challengeBytes:envelopeBytes], msg.body[envelopeBytes:]
	if !r.Signer.Verify(caller, signing.Request, requestStatement(caller, *msg, challenge, body), signature) {
		return nil, unsigned
	}
	if !r.challenges.redeem(challenge, call{caller, msg.id}) {
		return nil, "the question has come twice, or too late"
	}
	msg.body = body
	return signature, ""
}

// signReply makes an answer or a failure the body of a reply, behind a signature and its kind.
func (r *Router) signReply(reply message, requestSignature []byte) message {
	outcome := append([]byte{byte(reply.kind)}, reply.body...)
	reply.kind, reply.body = kindReply, append(r.Signer.Sign(signing.Reply, slices.Concat(requestSignature, outcome)), outcome...)
	return reply
}

func (r *Router) openReply(p *Pending, reply message) message {
	if len(reply.body) > signing.Bytes {
		signature, outcome := reply.body[:signing.Bytes], reply.body[signing.Bytes:]
		if r.Signer.Verify(p.request.to, signing.Reply, slices.Concat(p.signature, outcome), signature) {
			reply.kind, reply.body = uint64(outcome[0]), outcome[1:]
			return reply
		}
	}
	return reply.reply(kindFailure, []byte("the answer lacks the signature of "+p.request.to))
}
