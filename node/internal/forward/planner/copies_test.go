package planner

import (
	"testing"

	"github.com/ferrymq/ferry/node/internal/forward/header"
	"github.com/ferrymq/ferry/node/internal/forward/local/localtest"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/store"
)

func TestCopyLogForgetsItsOldestRecordsWhenFull(t *testing.T) {
	here := localtest.Start(t, `network = "test"
		site = { hub = { address = "127.0.0.1:7400" } }`)
	const recordBytes = 1 << 20
	const records = maxCopyBytes/recordBytes + 2
	large := string(make([]byte, recordBytes))
	key := func(i uint64) copyKey { return keyOfCopy(&header.Header{ID: i}, &message.Message{}) }
	var log copyLog
	for i := range uint64(records) {
		here.Store.Update(func(tx *store.Tx) { log.add(tx, key(i), nil, []string{large}) })
	}
	here.Store.Update(func(tx *store.Tx) {
		var reopened copyLog
		if reopened.find(tx, key(0)) != nil || reopened.find(tx, key(records-1)) == nil {
			t.Error("the wrong records were kept")
		}
		if log.list.Bytes() > maxCopyBytes || len(log.byMark) != log.list.Len() {
			t.Errorf("%d records of %d bytes, and %d in the index", log.list.Len(), log.list.Bytes(), len(log.byMark))
		}
	})
}

func TestAReusedIDHidesNoOtherMessage(t *testing.T) {
	hdr := &header.Header{ID: 7}
	if keyOfCopy(hdr, &message.Message{Body: []byte("1")}) == keyOfCopy(hdr, &message.Message{Body: []byte("2")}) {
		t.Error("two bodies have one key")
	}
}
