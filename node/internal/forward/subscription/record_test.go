package subscription

import (
	"bytes"
	"encoding/hex"
	"math/rand/v2"
	"testing"

	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/retained"
	"github.com/ferrymq/ferry/node/internal/routing"
)

func sampleRecord() *record {
	return &record{
		id: "ID", vhost: "/", made: retained.Revision{Number: 7, Site: "a"}, presence: presence{"a": 2, "b": 1}, known: presence{},
		spec: routing.SubscriptionSpec{Name: "n", Exchange: "x", Topic: "t.#", Durable: true, Options: routing.QueueSpec{DeadLetter: new("d")}},
	}
}

func (rec *record) encoded() []byte { return props.AppendTable(nil, rec.table()) }

func TestARecordsBytesAreFixed(t *testing.T) {
	rec := sampleRecord()
	rec.removedBy, rec.known = "a", presence{"a": 2}
	const want = "000000bd0473706563460000004f046e616d6553000000016e0865786368616e676553000000017805746f7069635300000003742e230764757261626c65740116782d646561642d6c65747465722d65786368616e6765530000000164046d6164656c000000000000000704736974655300000001610870726573656e6365460000001601616c000000000000000201626c00000000000000010a72656d6f7665642d6279530000000161056b6e6f776e460000000b01616c0000000000000002"
	if got := hex.EncodeToString(rec.encoded()); got != want {
		t.Errorf("got %s", got)
	}
}

func TestCopiesOfARecordMergeAlikeInAnyOrder(t *testing.T) {
	random, sites := rand.New(rand.NewPCG(1, 1)), []string{"a", "b", "c"}
	for range 200 {
		copies := make([]*record, 4)
		for i := range copies {
			copies[i] = sampleRecord()
			copies[i].presence[sites[random.IntN(3)]] += random.Uint64N(4) + 1
			if random.IntN(3) == 0 {
				copies[i].removedBy = sites[random.IntN(3)]
				copies[i].known.merge(copies[i].presence)
			}
		}
		inOrder, shuffled := sampleRecord(), sampleRecord()
		for _, each := range copies {
			inOrder.merge(each)
		}
		for _, i := range append(random.Perm(len(copies)), 0) {
			shuffled.merge(copies[i])
		}
		if !bytes.Equal(inOrder.encoded(), shuffled.encoded()) {
			t.Fatalf("%+v differs from %+v", inOrder, shuffled)
		}
	}
}

func FuzzReadRecord(f *testing.F) {
	f.Add(sampleRecord().encoded())
	f.Add(props.AppendTable(nil, props.Table{{Name: "spec", Value: "text"}, {Name: "presence", Value: props.Table{{Name: "a", Value: int64(-1)}}}}))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		table, _, err := props.ReadTable(encoded)
		rec, ok := readRecord(sampleRecord().subject(), table)
		if err != nil || !ok {
			return
		}
		if again, ok := readRecord(rec.subject(), rec.table()); !ok || !bytes.Equal(again.encoded(), rec.encoded()) {
			t.Fatalf("%+v was read back as %+v", rec, again)
		}
	})
}
