package replyto

import (
	"strings"
	"testing"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/store"
)

func inStore(t *testing.T, test func(*store.Tx)) {
	log, err := store.Open(t.TempDir(), store.Options{})
	if err != nil {
		t.Fatal(err)
	}
	log.Update(test)
	if err := log.Close(); err != nil {
		t.Error(err)
	}
}

// addressOf gives the reply address that a request from the site "shop" gets.
func addressOf(tx *store.Tx, replyTo string, unanswerable bool) message.SiteAddress {
	m := message.Message{Properties: (&props.Properties{ReplyTo: replyTo}).Append(nil), Unanswerable: unanswerable}
	Address(tx, "/", &m, "shop")
	properties, _ := props.Decode(m.Properties)
	address, _ := message.ParseSiteAddress(properties.ReplyTo)
	return address
}

func TestSealCoversOneQueueOfOneSiteAndVhost(t *testing.T) {
	t.Parallel()
	inStore(t, func(tx *store.Tx) {
		address := addressOf(tx, "answers", false)
		if address.Site != "shop" || address.Queue != "answers" || !Sealed(tx, "/", address) {
			t.Errorf("the address is %v", address)
		}
		for what, sealed := range map[string]bool{
			"another vhost":           Sealed(tx, "bank", address),
			"another queue":           Sealed(tx, "/", message.SiteAddress{Site: "shop", Seal: address.Seal, Queue: "payroll"}),
			"another site":            Sealed(tx, "/", message.SiteAddress{Site: "hub", Seal: address.Seal, Queue: "answers"}),
			"an unanswerable request": Sealed(tx, "/", addressOf(tx, "answers", true)),
		} {
			if sealed {
				t.Errorf("the seal is good for %s", what)
			}
		}
	})
}

func TestLongNameIsRecalledAndCannotBeMimicked(t *testing.T) {
	t.Parallel()
	inStore(t, func(tx *store.Tx) {
		long := strings.Repeat("q", maxAddressBytes)
		address := addressOf(tx, long, false)
		if len(address.String()) > maxAddressBytes || Recall(tx, address.Queue) != long {
			t.Errorf("the address is %v", address)
		}
		if reached := Recall(tx, addressOf(tx, address.Queue, false).Queue); reached != address.Queue {
			t.Errorf("a request that names the digest is answered at %q", reached)
		}
	})
}
