package replica

import (
	"bufio"
	"bytes"
	"reflect"
	"testing"

	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/goleak"
	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/store/internal/wal"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func encodeMessage(t testing.TB, message *raftpb.Message) []byte {
	var out bytes.Buffer
	w := bufio.NewWriter(&out)
	if writeMessage(w, proto.CloneOf(message)) != nil || w.Flush() != nil {
		t.Fatal("the message cannot be written")
	}
	return out.Bytes()
}

// Whatever is accepted must mean the same once it is encoded again.
func FuzzFrames(f *testing.F) {
	entry := &raftpb.Entry{Index: new(uint64(8)), Term: new(uint64(2)), Data: []byte("records")}
	f.Add(encodeMessage(f, &raftpb.Message{Type: raftpb.MsgApp.Enum(), Index: new(uint64(7)), Entries: []*raftpb.Entry{entry}}))
	r := report{id: 3, whole: true, trouble: "full", status: Status{Leader: "a", Members: []string{"a"}, Replicas: []ReplicaStatus{{Name: "a", Role: Leader, LagBytes: 9}}}}
	f.Add(append([]byte{byte(len(r.encode())), 0, 0, 0, frameReport}, r.encode()...))
	f.Fuzz(func(t *testing.T, data []byte) {
		_, payload, err := readFrame(bytes.NewReader(data))
		if err != nil {
			return
		}
		if first, err := readReport(payload); err == nil {
			if again, err := readReport(first.encode()); err != nil || !reflect.DeepEqual(first, again) {
				t.Fatalf("%+v became %+v, %v", first, again, err)
			}
		}
		if first, err := readMessage(payload); err == nil && len(first.Entries) < 1000 {
			if again, err := readMessage(encodeMessage(t, first)[frameHeaderBytes:]); err != nil || !proto.Equal(first, again) {
				t.Fatalf("%v became %v, %v", first, again, err)
			}
		}
	})
}

func FuzzState(f *testing.F) {
	f.Add(state{end: 77, roster: &roster{wanted: []string{"a", "b"}, seats: map[uint64]seat{1: {"a", true}, 2: {"b", false}}}}.snapshot().Data)
	f.Add(local{group: 5, generation: 2, origin: groupData, salt: 9, floor: 3, wholeAt: 99}.encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		if first, err := readState(wal.Snapshot{Index: 1, Data: data}); err == nil {
			if again, err := readState(walSnapshot(first.raftSnapshot())); err != nil || !reflect.DeepEqual(first, again) {
				t.Fatalf("%+v became %+v, %v", first, again, err)
			}
		}
		if first, err := readLocal(data); err == nil {
			if again, err := readLocal(first.encode()); err != nil || first != again {
				t.Fatalf("%+v became %+v, %v", first, again, err)
			}
		}
	})
}
