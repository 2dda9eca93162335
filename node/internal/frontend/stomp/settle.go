package stomp

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/translate"
)

// deliveryID is a MESSAGE's message-id and ack: the connection's session, the subscription's number and the delivery's.
func deliveryID(session string, number int, tag uint64) string {
	return session + "-" + strconv.Itoa(number) + "-" + strconv.FormatUint(tag, 10)
}

func (c *connection) findDelivery(id string) (s *subscription, tag uint64, err error) {
	session, rest, _ := strings.Cut(id, "-")
	first, second, _ := strings.Cut(rest, "-")
	number, _ := strconv.Atoi(first)
	tag, _ = strconv.ParseUint(second, 10, 64)
	switch s = c.subscriptions.byNumber[number]; {
	case session != c.writer.session || s == nil || tag == 0:
		return nil, 0, refuse("Message not found", "this connection holds no message %.100q", id)
	case s.mode == automatic:
		return nil, 0, refuse("Message not found", "message %q needs no ACK; subscribe with ack:client or ack:client-individual", id)
	}
	return s, tag, nil
}

func (c *connection) settle(f *frame) error {
	id := cmp.Or(f.get("id"), f.get("message-id"))
	if id == "" && c.parser.version == v12 {
		return missingHeader(f, "id")
	} else if id == "" {
		return missingHeader(f, "message-id")
	}
	s, tag, err := c.findDelivery(id)
	if err != nil {
		return err
	}
	settlement := broker.Settlement{Tag: tag, Multiple: s.mode == cumulative}
	if f.command == "NACK" {
		requeue, err := translate.Boolean(cmp.Or(f.get("requeue"), "true"))
		if err != nil {
			return badHeader("requeue", err)
		}
		if settlement.Verdict = queue.Discard; requeue {
			settlement.Verdict = queue.Requeue
		}
	}
	if id, ok := f.lookUp("transaction"); ok {
		return c.transactions.addSettlement(id, broker.SettlementOn{Settlement: settlement, Channel: s.session})
	}
	// A batch settles before it sends. One with a receipt goes alone, so that an error can name it.
	_, alone := f.lookUp("receipt")
	if b := &c.batch; len(b.sends)+len(b.receipts) > 0 || b.settling != s {
		if err := c.submit(); err != nil {
			return err
		}
	}
	if alone {
		if err := c.flush(); err != nil {
			return err
		}
		return c.applySettlements(s, []broker.Settlement{settlement})
	}
	c.batch.settling, c.batch.settlements = s, append(c.batch.settlements, settlement)
	return nil
}

func (c *connection) applySettlements(s *subscription, settlements []broker.Settlement) error {
	if err := s.session.Settle(settlements...); err != nil {
		return refuse("Message not found", "subscription %.300q has settled that message already: %v", s.id, err)
	}
	return c.release(s)
}
