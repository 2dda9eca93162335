package transform

import (
	"fmt"
	"testing"
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology/jq"
)

func inStore(t *testing.T, fn func(tx *store.Tx)) {
	log, err := store.Open(t.TempDir(), store.Options{})
	if err != nil {
		t.Fatal(err)
	}
	log.Update(fn)
	if err := log.Close(); err != nil {
		t.Error(err)
	}
}

func TestWindowsAreFoundAgainFromTheEntries(t *testing.T) {
	inStore(t, func(tx *store.Tx) {
		entries := tx.List(intakePrefix + "s")
		for i, m := range []struct {
			key         string
			added, born time.Duration
			size        int
		}{
			{"a", 0, 0, 1}, {"b", 10, 10, 1}, {"a", 59, 59, 1}, {"a", 60, 60, 1}, {"b", 69, 69, 1},
			{"late", 200, -500, 1}, {"late", 200, -450, 1}, {"late", 200, -440, 1},
			{"big", 300, 300, maxWindowBytes / 2}, {"big", 300, 300, maxWindowBytes / 2},
		} {
			body := tx.Write((&message.Message{Key: m.key}).AppendHeader(nil), make([]byte, m.size))
			tx.Append(entries, store.Entry{Key: uint64(i + 1), Mark: uint64(m.added * time.Second), Born: m.born * time.Second, Body: body})
		}
		for _, want := range []string{"[1 3][2 5][4][6 7][8][9]early", "[2 5][4][6 7][8][9]early"} {
			in, got := openIntake(tx, "s", time.Minute), ""
			for in.advance(tx) == 0 {
				continue
			}
			for _, g := range in.ready {
				if got += fmt.Sprint(g.entries); g.early {
					got += "early"
				}
			}
			if got != want || len(in.open) != 1 {
				t.Errorf("got %s and %d open, want %s and 1", got, len(in.open), want)
			}
			in.finish(tx)
		}
	})
}

func TestLastForgetsTheKeyThatHasBeenQuietLongest(t *testing.T) {
	inStore(t, func(tx *store.Tx) {
		last := loadLast(tx, "s")
		for _, key := range []string{"a", "b", "c", "a"} {
			last.put(tx, key, []byte("1"), records.Digest{})
		}
		last = loadLast(tx, "s")
		last.limit = last.bytes
		forgotten := last.put(tx, "d", []byte("2"), records.Digest{})
		if left := fmt.Sprint(tx.Keys(lastPrefix)); forgotten != 1 || left != "[transform/last/1:s/a transform/last/1:s/c transform/last/1:s/d]" {
			t.Errorf("forgot %d, and left %s", forgotten, left)
		}
	})
}

func TestTheWatchdogJudgesOneRunAtATime(t *testing.T) {
	var w watch
	for run := range int64(2 * cancelTicks) {
		if w.observe(run, run*cancelBytes); w.suspect || w.verdict != nil {
			t.Fatalf("quick runs were blamed: %+v", w)
		}
	}
	w.observe(1, 0)
	if w.observe(1, markBytes); !w.suspect || w.verdict != nil {
		t.Errorf("growing: %+v", w)
	}
	if w.observe(1, cancelBytes); w.verdict != errTooLarge {
		t.Errorf("grown: %+v", w)
	}
	for range 1 + cancelTicks + stuckTicks {
		w.observe(2, 0)
	}
	if !w.suspect || w.verdict != errTooSlow || !w.stuck() {
		t.Errorf("endless: %+v", w)
	}
}

func TestAnOutputLeavesBehindWhatDescribedTheOldBody(t *testing.T) {
	p := props.Properties{ContentEncoding: "utf-8", Headers: props.Table{{Name: message.HeaderSections, Value: []byte{1}}, {Name: message.HeaderDedupeID, Value: "d"}}}
	made, err := new(job).messages(&message.Message{HasSections: true, Properties: p.Append(nil)}, make([]jq.Output, 2))
	if err != nil {
		t.Fatal(err)
	}
	for i, id := range []string{"d", "d#2"} {
		got, _ := props.Decode(made[i].Properties)
		if made[i].HasSections || got.ContentEncoding != "" || len(got.Headers) != 1 || got.Headers.Text(message.HeaderDedupeID) != id {
			t.Errorf("output %d: %+v", i, got)
		}
	}
}
