package transform

import (
	"encoding/binary"

	"github.com/ferrymq/ferry/node/internal/status"
	"github.com/ferrymq/ferry/store"
)

// counts adds the stored form to the status model's.
type counts status.TransformCounts

func loadCounts(tx *store.Tx, lane string) (c counts) {
	stored, _ := tx.Get(countsPrefix + lane)
	for _, field := range c.fields() {
		value, n := binary.Uvarint(stored)
		*field, stored = int64(value), stored[max(n, 0):]
	}
	return c
}

func (c *counts) save(tx *store.Tx, lane string) {
	var stored []byte
	for _, field := range c.fields() {
		stored = binary.AppendUvarint(stored, uint64(*field))
	}
	tx.Put(countsPrefix+lane, stored)
}

// fields gives the stored order, to which new counts may only be appended.
func (c *counts) fields() []*int64 {
	return []*int64{&c.Transformed, &c.Filtered, &c.Merged, &c.Failed, &c.Dropped, &c.Outputs, &c.BytesIn, &c.BytesOut, &c.Forgotten, &c.ClosedEarly}
}

// Statuses describes every shovel that has or had a program here, in the order of their lanes.
func (all *Stages) Statuses(tx *store.Tx) (statuses []status.Transform) {
	for _, lane := range all.known {
		t := status.Transform{Shovel: lane, State: status.TransformIsRemoved, TransformCounts: status.TransformCounts(loadCounts(tx, lane))}
		if s := all.byLane[lane]; s != nil {
			switch t.Waiting = int64(s.intake.list.Len()); {
			case s.paused:
				t.State = status.TransformIsPaused
			case s.stuck:
				t.State = status.TransformIsStuck
			case s.runner != nil:
				t.State = status.TransformIsRunning
			}
		}
		statuses = append(statuses, t)
	}
	return statuses
}
