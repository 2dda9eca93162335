package replicas

import (
	"testing"
	"time"
)

// Each leader signs with a key of its own, so a relay holds batches and receipts that an earlier one signed.
func TestRelayedMessagesCrossAFailoverOnce(t *testing.T) {
	const throughDepot = `link = [{ between = ["shop", "depot"] }, { between = ["depot", "hq"] }]`
	withFleet(t, hq("a", "b", "c")+rules+throughDepot, func(f *fleet) {
		f.start()
		first, shop := f.whole("a", "b", "c")[0], f.machines["shop"]
		shop.publish("up", "", "sale 1")
		first.expect("sales", "sale 1")
		shop.stop()
		first.publish("down", "", "price 1")
		time.Sleep(5 * time.Second)
		first.kill()

		second := f.leader()
		second.publish("down", "", "price 2")
		shop.start()
		shop.publish("up", "", "sale 2")
		shop.expect("prices", "price 1", "price 2")
		second.expect("sales", "sale 2")
		first.start()
		f.whole("a", "b", "c")
		f.until("both origins have their receipts", func() bool { return shop.backlog()+f.leader().backlog() == 0 })
		shop.expect("prices")
		second.expect("sales")
	})
}

func (m *machine) backlog() (messages int64) {
	for _, each := range m.Status().Backlogs {
		messages += each.Messages
	}
	return messages
}
