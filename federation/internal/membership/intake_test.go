package membership

import (
	"bytes"
	"compress/lzw"
	"fmt"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/store/varint"
)

func packed(data []byte) []byte {
	return append([]byte{0xda, byte(len(data) >> 8), byte(len(data))}, data...)
}

// rumour is a user event as memberlist and Serf encode it, in MessagePack.
func rumour(record []byte) []byte {
	return slices.Concat([]byte("\x08\x03\x83\xa5LTime\x7f\xa4Name\xa7records\xa7Payload"), packed(varint.AppendBytes(nil, record)))
}

func compressed(message []byte) []byte {
	var out bytes.Buffer
	w := lzw.NewWriter(&out, lzw.LSB, 8)
	_, _ = w.Write(message)
	_ = w.Close()
	return append([]byte("\x09\x82\xa4Algo\x00\xa3Buf"), packed(out.Bytes())...)
}

func compound(message []byte) []byte {
	return append([]byte{compoundMessage, 1, byte(len(message) >> 8), byte(len(message))}, message...)
}

func TestANeighbourThatFloodsIsHeardOnlySoFar(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub := startGossiper(t, "hub")
		send := func(from string, record []byte) {
			hub.HandlePacket(from, append(envelope("hub"), rumour(record)...))
			synctest.Wait()
		}
		const recordBytes = 800
		for i := range 2 * intakeBurstBytes / recordBytes {
			send("stolen", fmt.Appendf(nil, "%-*d", recordBytes, i))
		}
		hub.locked(func() {
			if taken := len(hub.rumours) * recordBytes; taken == 0 || taken > intakeBurstBytes {
				t.Errorf("Serf was given %d bytes at once", taken)
			}
		})
		send("shop", []byte("another's"))
		time.Sleep(time.Second)
		send("stolen", []byte("later"))
		if !hub.heard([]byte("another's")) || !hub.heard([]byte("later")) {
			t.Error("the flood has shut out more than itself")
		}
	})
}

func TestGossipComesOnlyAsAnHonestSiteSendsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub := startGossiper(t, "hub")
		for name, wrap := range map[string]func([]byte) []byte{
			"listed":            compound,
			"compressed":        compressed,
			"compressed inside": func(m []byte) []byte { return compound(compressed(m)) },
			"compressed deeper": func(m []byte) []byte { return compound(compound(compressed(m))) },
		} {
			hub.HandlePacket("stolen", append(envelope("hub"), wrap(rumour([]byte(name)))...))
			if synctest.Wait(); hub.heard([]byte(name)) != (name == "listed") {
				t.Errorf("%s: heard is %v", name, hub.heard([]byte(name)))
			}
		}
		near, far := net.Pipe()
		defer near.Close()
		go hub.HandleStream("stolen", far)
		event := rumour([]byte("streamed"))[1:]
		_, _ = near.Write(slices.Concat(envelope("hub"), []byte("\x08\x81\xaaUserMsgLen"), []byte{byte(len(event))}, event)) // it may be cut off
		synctest.Wait()
		hub.locked(func() {
			if len(hub.rumours)+len(hub.inJoins) != 1 {
				t.Error("a stream that is no join has brought an event")
			}
		})
	})
}

func FuzzPlainPacket(f *testing.F) {
	f.Add(compound(rumour(nil)))
	f.Add(compressed(nil))
	f.Fuzz(func(t *testing.T, message []byte) {
		if len(message) < 1<<16 && plainPacket(compound(message)) != plainMessage(message) {
			t.Error("a list is judged unlike its one message")
		}
		if plainPacket(message) && message[0] == compressedMessage {
			t.Error("a compressed packet passes")
		}
	})
}
