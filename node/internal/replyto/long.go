package replyto

import (
	"encoding/binary"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/store"
)

// A reply_to that leaves no room for its site and seal is replaced by a digest. The request keeps the whole name in a
// header, and each site that it comes to remembers the latest such names. A reply to one that has been forgotten goes to
// the asking site under the digest, and is parked there.
const (
	maxLongReplyTos = 10_000

	longReplyNames = "broker/long-reply/name/" // by digest
	longReplySlots = "broker/long-reply/slot/" // a ring of the digests
	longReplyCount = "broker/long-reply/count"
)

func fitsWhenSealed(address message.SiteAddress) bool {
	return len(address.String())-len(address.Seal)+2*sealBytes <= maxAddressBytes
}

// rememberReplyTo returns the digest that stands for a name.
func rememberReplyTo(tx *store.Tx, name string) string {
	short := message.ShortenReplyTo(name)
	if _, known := tx.Get(longReplyNames + short); known {
		return short
	}
	stored, _ := tx.Get(longReplyCount)
	count, _ := binary.Uvarint(stored)
	slot := longReplySlots + strconv.FormatUint(count%maxLongReplyTos, 10)
	if oldest, full := tx.Get(slot); full {
		tx.Delete(longReplyNames + string(oldest))
	}
	tx.Put(slot, []byte(short))
	tx.Put(longReplyNames+short, []byte(name))
	tx.Put(longReplyCount, binary.AppendUvarint(nil, count+1))
	return short
}

// Recall gives the name that a digest stands for, and anything else as it is.
func Recall(tx *store.Tx, queue string) string {
	if strings.HasPrefix(queue, message.ShortReplyPrefix) {
		if name, known := tx.Get(longReplyNames + queue); known {
			return string(name)
		}
	}
	return queue
}
