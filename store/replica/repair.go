package replica

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"time"

	"github.com/ferrymq/ferry/store/internal/journal"
	"github.com/ferrymq/ferry/store/internal/osdisk"
	"github.com/ferrymq/ferry/store/internal/record"
	"github.com/ferrymq/ferry/store/varint"
	"github.com/ferrymq/ferry/store/wake"
)

const (
	// patienceTicks is how long damage that no reachable replica can repair waits for the unreachable ones, once the site has a leader.
	patienceTicks = 1200
	// maxIdleRepairs is how often a repair may change nothing before the damage counts as beyond it.
	maxIdleRepairs = 3
	maxReadBytes   = 1 << 20
)

// scrub verifies a segment a minute, and all of them at most once a day. Damage stops the store, which is then repaired.
func (a *applier) scrub(ctx context.Context) {
	var last uint32
	for pause := time.Hour; wake.Sleep(ctx, pause); {
		pause = time.Minute
		if st := a.whole(); st != nil {
			if last = st.Scrub(last); last == 0 {
				pause = 24 * time.Hour
			}
		}
	}
}

// repairs counts, for each segment, the repairs in a row that changed nothing.
type repairs map[uint32]int

// tolerated tells the segments that have been given up on. Their damage is handled as on a single machine.
func (r repairs) tolerated() func(uint32) bool {
	counts := maps.Clone(r)
	return func(segment uint32) bool { return counts[segment] >= maxIdleRepairs }
}

// repair mends damaged segments from the other replicas, while the store is closed.
func (a *applier) repair(ctx context.Context, segments []uint32) {
	if a.repairs == nil {
		a.repairs = repairs{}
	}
	patience := time.Now().Add(a.m.ticks(patienceTicks))
	for len(segments) > 0 && wake.Sleep(ctx, a.m.ticks(1)) {
		number := segments[0]
		mended, everyone, err := a.mend(ctx, number)
		if !a.led.Load() {
			// Nothing can be served anyway, so giving up would gain nothing.
			patience = time.Now().Add(a.m.ticks(patienceTicks))
		}
		switch {
		case err == nil && mended.Patches > 0:
			a.m.logger.Info("repaired the log from another replica", "file", journal.SegmentName(number), "records", mended.Patches)
			delete(a.repairs, number)
		case a.soundSource(number + 1), err != nil && !time.Now().Before(patience) && a.soundSource(0):
			// The segment has been freed elsewhere or cannot be patched here, so only a fresh copy can replace it.
			a.afresh = true
			return
		case (err != nil || !everyone) && time.Now().Before(patience):
			wake.Sleep(ctx, a.m.ticks(pauseTicks))
			continue
		case a.repairs[number] < maxIdleRepairs-1 && len(*a.sources.Load()) > 0:
			// The others may have the records in Raft's log, and be about to write them.
			a.repairs[number]++
			if wake.Sleep(ctx, a.m.ticks(2*pauseTicks)); mended.Broken {
				continue
			}
		default:
			a.m.logger.Error("no replica can repair the log", "file", journal.SegmentName(number))
			a.repairs[number] = maxIdleRepairs
		}
		segments = segments[1:]
	}
}

// soundSource reports whether a reachable replica has a whole store that begins at or after a segment.
func (a *applier) soundSource(first uint32) bool {
	for _, s := range *a.sources.Load() {
		if s.reachable && s.whole && s.first >= first {
			return true
		}
	}
	return false
}

// mend also reports whether every other replica answered.
func (a *applier) mend(ctx context.Context, number uint32) (_ journal.Mended, everyone bool, err error) {
	var others []*io.SectionReader
	sources := *a.sources.Load()
	for _, s := range sources {
		if !s.reachable {
			continue
		}
		conn, err := a.m.network.dial(ctx, s.name)
		if err != nil {
			continue
		}
		defer conn.close()
		file := &remoteSegment{conn: conn, group: a.m.group, number: number}
		if _, err := file.ReadAt(nil, 0); err == nil {
			others = append(others, io.NewSectionReader(file, 0, file.size))
		}
	}
	mended, err := a.m.folder.Mend(record.Salt(a.local.Load().salt), number, others)
	return mended, len(others) == len(sources), err
}

// remoteSegment reads another replica's file of a segment.
type remoteSegment struct {
	conn   *stream
	group  uint64
	number uint32
	size   int64
}

func (r *remoteSegment) ReadAt(data []byte, offset int64) (n int, err error) {
	for {
		want := min(len(data)-n, maxReadBytes)
		answer, err := r.conn.call(frameRead, frameData, r.group, uint64(r.number), uint64(offset)+uint64(n), uint64(want))
		if err != nil {
			return n, err
		}
		if r.size = int64(answer.Uint32()); answer.Err() != nil || len(answer.Rest()) != want {
			return n, record.ErrMalformed
		}
		if n += copy(data[n:], answer.Rest()); n == len(data) {
			return n, nil
		}
	}
}

// serveRead gives a segment's bytes unchecked, with zeros for those that it lacks. It
// needs no open store, so replicas that are all damaged can still repair each other.
func (m *member) serveRead(conn *stream, request []byte) error {
	f := varint.NewReader(request)
	group, number, offset, length := f.Uint(), f.Uint32(), f.Uint32(), f.Uint32()
	if f.Err() != nil || group != m.group || length > maxReadBytes {
		return record.ErrMalformed
	}
	conn.timeout = m.ticks(4 * deadTicks) // the other reads its own file in between
	var size int64
	data := make([]byte, length)
	if m.applier.origin() == groupData {
		file, err := m.folder.Disk.Open(filepath.Join(m.folder.Dir, journal.SegmentName(number)), false)
		if err == nil {
			size, _ = file.Size()
			_, _ = file.ReadAt(data, int64(offset))
			_ = file.Close() // nothing was written through it
		} else if !errors.Is(err, fs.ErrNotExist) && !osdisk.IsUnreadable(err) {
			return err
		}
	}
	return sendFrame(conn.w, frameData, varint.Append(nil, uint64(size)), data)
}
