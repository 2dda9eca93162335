package replica

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ferrymq/ferry/store/internal/checkpoint"
	"github.com/ferrymq/ferry/store/internal/journal"
	"github.com/ferrymq/ferry/store/internal/record"
	"github.com/ferrymq/ferry/store/varint"
)

// source is another replica, as somewhere to copy from.
type source struct {
	name             string
	reachable, whole bool
	first            uint32 // its oldest segment
}

// copy brings the store up to the end of another replica's, the leader's at the first attempt. Every replica's
// segments hold only committed records, so any will do. They are applied like any others, a chunk at a time.
func (a *applier) copy(ctx context.Context, attempt int) error {
	var names []string
	for _, s := range *a.sources.Load() {
		if s.reachable && s.whole {
			names = append(names, s.name)
		}
	}
	if len(names) == 0 {
		return errors.New("no replica with the data is reachable")
	}
	conn, err := a.m.network.dial(ctx, names[attempt%len(names)])
	if err != nil {
		return err
	}
	defer conn.close()
	var have record.Position
	if st := a.store.Load(); st != nil {
		have, _ = st.End()
	}
	begin, err := conn.call(frameCopy, frameBegin, a.m.group, uint64(have))
	if err != nil {
		return err
	}
	salt, first, end := begin.Uint(), begin.Uint32(), record.Position(begin.Uint())
	switch {
	case begin.Err() != nil || first == 0:
		return record.ErrMalformed
	case end <= have:
		return errors.New("the other replica is no further")
	case have.Segment() < first:
		if err := a.startAfresh(ctx, local{salt: salt, floor: first, wholeAt: end}); err != nil {
			return err
		}
	}
	return a.receiveCopy(ctx, conn, end)
}

func (a *applier) receiveCopy(ctx context.Context, conn *stream, end record.Position) error {
	st := a.store.Load()
	var assembler record.Assembler
	defer a.feed.seek(0)
	for have, _ := st.End(); have < end; have, _ = st.End() {
		kind, payload, err := readFrame(conn.r)
		if err != nil {
			return err
		} else if kind != frameChunk {
			continue
		}
		chunk, err := record.ReadChunk(payload)
		if err == nil {
			a.heard.Store(new(time.Now()))
			err = a.applyWithin(ctx, st, &assembler, chunk)
		}
		if errors.Is(err, journal.ErrDiverged) {
			a.afresh = true
			a.close(ctx)
		}
		if err != nil {
			return err
		}
	}
	return st.Sync(ctx)
}

// startAfresh replaces the store with an empty one that begins where another replica's does.
func (a *applier) startAfresh(ctx context.Context, next local) error {
	f := a.m.folder
	a.m.logger.Info("copying the site's data from another replica")
	a.close(ctx)
	if a.origin() == foreignData {
		suffix := fmt.Sprint(a.m.generation)
		a.m.logger.Warn("setting aside data that is not the group's; remove these files once you do not need them", "dir", f.Dir, "files", "*.log.before-"+suffix)
		if err := f.Clear(suffix); err != nil {
			return err
		}
	}
	// Until the new store has its first file, a crash must leave a folder that counts as empty.
	err := a.setLocal(ctx, local{origin: noData})
	if err == nil {
		err = f.clear()
	}
	if err == nil {
		err = f.Begin(record.Salt(next.salt), next.floor)
	}
	if next.origin = groupData; err == nil {
		err = a.setLocal(ctx, next)
	}
	if err == nil {
		a.afresh, a.repairs = false, repairs{}
		err = a.open()
	}
	if err == nil && a.store.Load() == nil {
		return errors.New("the new store has vanished")
	}
	return err
}

func (a *applier) setLocal(ctx context.Context, l local) error {
	l.group, l.generation = a.m.group, a.m.generation
	a.local.Store(&l)
	return a.m.writer.saveLocal(ctx, l)
}

// clear removes the store.
func (f *folder) clear() error {
	return errors.Join(checkpoint.New(f.options.Disk, f.Dir).Remove(), f.Clear(""))
}

// call sends a request of numbers, and returns the fields of its answer.
func (s *stream) call(kind, answer byte, numbers ...uint64) (*varint.Reader, error) {
	if err := sendFrame(s.w, kind, varint.Append(nil, numbers...)); err != nil {
		return nil, err
	}
	for {
		if kind, payload, err := readFrame(s.r); err != nil || kind == answer {
			return varint.NewReader(payload), err
		}
	}
}

func (m *member) serveCopy(ctx context.Context, conn *stream, request []byte) {
	f, st := varint.NewReader(request), m.applier.whole()
	group, after := f.Uint(), record.Position(f.Uint())
	if f.Err() != nil || group != m.group || st == nil || m.applier.durable() == 0 {
		return
	}
	err := st.Copy(ctx, after, func(first uint32, end record.Position) error {
		return sendFrame(conn.w, frameBegin, varint.Append(nil, uint64(st.Salt()), uint64(first), uint64(end)))
	}, func(chunk record.Chunk) error {
		conn.timeout = m.ticks(4 * deadTicks) // the other's disk may be slow
		return sendFrame(conn.w, frameChunk, chunk.AppendHeader(nil), chunk.Data)
	})
	if err != nil {
		m.logger.Debug("a copy for another replica has ended early", "error", err)
	}
}
