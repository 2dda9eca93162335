package replica

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/store/internal/record"
	"github.com/ferrymq/ferry/store/internal/wal"
	"github.com/ferrymq/ferry/store/varint"
)

// A frame is its payload's length (4 bytes, little-endian), its kind (1) and the payload. Unknown kinds and trailing fields are skipped.
const (
	frameReport  = iota + 1 // also the first frame of a connection for Raft
	frameMessage            // a Raft message without its entries, then those
	frameKeepAlive
	frameCopy  // asks for the log after a position: group, position
	frameBegin // answers it: salt, first segment, end
	frameChunk
	frameRead // asks for part of a segment's file: group, segment, offset, length
	frameData // answers it: the file's size, the bytes

	frameHeaderBytes = 5
	maxFrameBytes    = 4 << 20
)

func writeFrame(w *bufio.Writer, kind byte, parts ...[]byte) error {
	size := 0
	for _, part := range parts {
		size += len(part)
	}
	_, err := w.Write(append(binary.LittleEndian.AppendUint32(w.AvailableBuffer(), uint32(size)), kind))
	for _, part := range parts {
		_, err = w.Write(part) // a writer's error stays
	}
	return err
}

// sendFrame writes a frame and flushes it.
func sendFrame(w *bufio.Writer, kind byte, parts ...[]byte) error {
	if err := writeFrame(w, kind, parts...); err != nil {
		return err
	}
	return w.Flush()
}

func readFrame(r io.Reader) (kind byte, payload []byte, err error) {
	var header [frameHeaderBytes]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return 0, nil, err
	}
	size := binary.LittleEndian.Uint32(header[:])
	if size > maxFrameBytes {
		return 0, nil, fmt.Errorf("a frame of %d bytes is over the limit of %d", size, maxFrameBytes)
	}
	payload = make([]byte, size)
	_, err = io.ReadFull(r, payload)
	return header[4], payload, err
}

// writeMessage keeps the entries' data out of protobuf, which would copy it at both ends. It changes the message.
func writeMessage(w *bufio.Writer, message *raftpb.Message) error {
	entries := message.Entries
	message.Entries = nil
	head, err := proto.Marshal(message)
	if err != nil {
		return err
	}
	parts := append(make([][]byte, 0, 1+2*len(entries)), varint.AppendBytes(nil, head))
	for _, entry := range entries {
		parts = append(parts, wal.AppendEntryHeader(nil, entry), entry.Data)
	}
	return writeFrame(w, frameMessage, parts...)
}

func readMessage(payload []byte) (*raftpb.Message, error) {
	f, message := varint.NewReader(payload), &raftpb.Message{}
	if err := proto.Unmarshal(f.Bytes(varint.NoLimit), message); err != nil {
		return nil, err
	}
	message.Entries = wal.ReadEntries(f)
	for i, entry := range message.Entries {
		if entry.GetIndex() != message.GetIndex()+uint64(i)+1 {
			return nil, record.ErrMalformed
		}
	}
	if kind := message.GetType(); raft.IsLocalMsg(kind) || kind == raftpb.MsgProp {
		return nil, record.ErrMalformed
	}
	return message, record.Malformed(f)
}

// report is what each replica tells the others of itself, several times a second and outside Raft.
type report struct {
	// boot is new at each start, and serial counts its reports.
	id, boot, serial  uint64
	group, generation uint64
	// writes counts the syncs of its Raft log, and startWrites is what it found at its start.
	startWrites, writes uint64
	// stale is an id of the receiver's that has come back with fewer writes.
	stale uint64
	// established is set if it has its group's Raft state, and whole if its store is open and complete.
	established, whole, full bool
	// roomy is set if it is far from full.
	roomy bool
	// starved is set if it has long had no space for what the leader sends.
	starved bool
	origin  origin
	first   uint32
	end     record.Position
	trouble string
	// status and the site's age clock are set by a leader.
	status Status
	age    time.Duration
}

func clip(text string) string { return text[:min(len(text), maxTextBytes)] }

func (r *report) encode() []byte {
	s := &r.status
	out := varint.Append(nil, r.id, r.boot, r.serial, r.group, r.generation, r.startWrites, r.writes, r.stale, uint64(r.origin), uint64(r.first), uint64(r.end), s.Term)
	out = varint.AppendStrings(appendFlags(out, r.established, r.whole, r.full, s.Settled), clip(r.trouble), s.Leader, clip(s.Problem))
	out = varint.Append(appendNames(out, s.Members), uint64(len(s.Replicas)))
	for _, each := range s.Replicas {
		out = varint.Append(varint.AppendStrings(out, each.Name, string(each.Role), clip(each.Problem)), uint64(each.LagBytes))
	}
	return varint.Append(appendFlags(out, r.roomy, r.starved), uint64(r.age.Milliseconds()))
}

func readReport(payload []byte) (*report, error) {
	f := varint.NewReader(payload)
	r := &report{
		id: f.Uint(), boot: f.Uint(), serial: f.Uint(), group: f.Uint(), generation: f.Uint(), startWrites: f.Uint(), writes: f.Uint(),
		stale: f.Uint(), origin: origin(f.Uint32()), first: f.Uint32(), end: record.Position(f.Uint()), status: Status{Term: f.Uint()},
	}
	s := &r.status
	r.established, r.whole, r.full, s.Settled = f.Byte() == 1, f.Byte() == 1, f.Byte() == 1, f.Byte() == 1
	r.trouble, s.Leader, s.Problem, s.Members = f.Text(maxTextBytes), f.Text(maxTextBytes), f.Text(maxTextBytes), readNames(f)
	for range f.Count(maxMembers) {
		s.Replicas = append(s.Replicas, ReplicaStatus{Name: f.Text(maxTextBytes), Role: Role(f.Text(maxTextBytes)), Problem: f.Text(maxTextBytes), LagBytes: int64(f.Uint())})
	}
	r.roomy, r.starved = f.Optional() == 1, f.Optional() == 1
	r.age = time.Duration(f.Optional()) * time.Millisecond
	if r.id == raft.None || raft.IsLocalMsgTarget(r.id) {
		return nil, record.ErrMalformed
	}
	return r, record.Malformed(f)
}
