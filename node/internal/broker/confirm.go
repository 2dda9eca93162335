package broker

import (
	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/store"
)

// EnableConfirms makes every later publish end in a Confirmed or Refused event.
func (ch *Channel) EnableConfirms() (err error) {
	ch.client.broker.store.Update(func(*store.Tx) {
		if ch.confirming = ch.transaction == nil; !ch.confirming {
			err = errs.Newf(errs.PreconditionFailed, "cannot switch from tx to confirm mode")
		}
	})
	return err
}

// confirm reports the publishes up to through as safe. A confirm covers all earlier publishes too,
// so even one that needs no sync must wait while an earlier one does.
func (ch *Channel) confirm(tx *store.Tx, through uint64, needsSync bool) {
	if !needsSync && ch.syncsAwaited == 0 {
		ch.postConfirm(through)
		return
	}
	ch.syncsAwaited++
	tx.AfterSync(func(*store.Tx) {
		ch.syncsAwaited--
		ch.postConfirm(through)
	})
}

func (ch *Channel) postConfirm(through uint64) {
	if ch.closed {
		return
	}
	ch.confirmed = through
	if events := ch.client.events; len(events) > 0 {
		if last := &events[len(events)-1]; last.Kind == Confirmed && last.Channel == ch {
			last.Tag = through
			return
		}
	}
	ch.client.post(Event{Kind: Confirmed, Channel: ch, Tag: through})
}

// unconfirmed counts the publishes that wait for the disk.
func (ch *Channel) unconfirmed() int {
	if ch.syncsAwaited == 0 || !ch.confirming {
		return 0
	}
	return int(ch.published - ch.confirmed)
}
