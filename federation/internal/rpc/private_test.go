package rpc

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func (s *star) answerPrivately(reply []byte) {
	s.routers["b"].HandlePrivately("do", func(_ context.Context, from string, request []byte) ([]byte, error) {
		s.ran.Add(1)
		return slices.Concat([]byte(from), request, reply), nil
	})
}

func TestARelayCannotReadOrRepeatAPrivateCallOfAnyLength(t *testing.T) {
	for _, size := range []int{0, 1000, MaxBodyBytes + 1} {
		inStar(t, func(t *testing.T, s *star) {
			secret, reply := []byte("the card number"), noise(size)
			s.answerPrivately(reply)
			s.lie = func(_ string, msg message) []message {
				if bytes.Contains(msg.body, secret) || size > 0 && bytes.Contains(msg.body, reply[500:532]) {
					t.Error("the relay can read it")
				}
				if msg.topic == "do" {
					time.AfterFunc(time.Second, func() { s.send("r", "b", msg) })
				}
				return []message{msg}
			}
			got, err := s.routers["a"].CallPrivately(t.Context(), "b", "do", secret)
			time.Sleep(2 * time.Second)
			if err != nil || !bytes.Equal(got, slices.Concat([]byte("a"), secret, reply)) || s.ran.Load() != 1 {
				t.Errorf("got %d bytes and %v, and it ran %d times", len(got), err, s.ran.Load())
			}
		})
	}
}

func TestAPrivateCallSaysWhetherItsRequestLeft(t *testing.T) {
	for lost, notSent := range map[string]bool{"do/key": true, "do": false, "do/more": false} {
		inStar(t, func(t *testing.T, s *star) {
			s.answerPrivately(noise(2 * pieceBytes))
			s.lie = func(_ string, msg message) []message {
				return slices.DeleteFunc([]message{msg}, func(msg message) bool { return msg.topic == lost })
			}
			began := time.Now()
			_, err := s.routers["a"].CallPrivately(t.Context(), "b", "do", nil)
			if !errors.Is(err, ErrNoReply) || errors.As(err, new(NotSentError)) != notSent || notSent && (s.ran.Load() > 0 || time.Since(began) > reachTimeout) {
				t.Errorf("without %s: %v after %s", lost, err, time.Since(began))
			}
		})
	}
}

func TestHeldRepliesAreBoundedAndOnlyTheirCallers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		held, long := &heldReplies{byTicket: map[uint64]*heldReply{}}, make([]byte, maxHeldBytes)
		first, _ := held.firstPiece("a", long)
		more := append(first[:8:8], make([]byte, 8)...)
		if _, err := held.nextPiece(t.Context(), "c", more); err == nil {
			t.Error("another site fetched a piece")
		}
		if _, err := held.nextPiece(t.Context(), "a", more); err != nil {
			t.Error(err)
		}
		if _, err := held.firstPiece("a", long); err == nil {
			t.Error("it holds more than its limit")
		}
		time.Sleep(holdTime + time.Second)
		if _, err := held.firstPiece("a", long); err != nil {
			t.Errorf("an abandoned reply is still held: %v", err)
		}
	})
}

// FuzzPrivateReply gives a caller any reply, and any request for a piece to the site that holds one.
func FuzzPrivateReply(f *testing.F) {
	key := make([]byte, replyKeyBytes)
	f.Add(sealPrivateReply(key, []byte("done")))
	f.Add([]byte{7: 1, 15: 9})
	long := noise(pieceBytes + 100)
	f.Fuzz(func(t *testing.T, data []byte) {
		_, _ = openPrivateReply(key, data)
		if reply, _ := openPrivateReply(key, replyCipher(key).Seal(nil, nil, data, nil)); len(reply) > MaxPrivateReplyBytes {
			t.Fatalf("it inflates to %d bytes", len(reply))
		}
		held := &heldReplies{byTicket: map[uint64]*heldReply{}}
		if _, err := held.firstPiece("a", long); err != nil {
			t.Fatal(err)
		}
		if piece, _ := held.nextPiece(t.Context(), "a", data); len(piece) > pieceBytes || !bytes.Contains(long, piece) {
			t.Fatalf("%d bytes are no piece of the reply", len(piece))
		}
		held.mu.Lock()
		defer held.mu.Unlock()
		if held.dropLocked(1); held.bytes != 0 {
			t.Fatalf("%d bytes are still counted", held.bytes)
		}
	})
}
