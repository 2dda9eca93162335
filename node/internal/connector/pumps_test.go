package connector

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/topology"
	"github.com/ferrymq/ferry/topology/endpoint"
)

// runFor keeps one end dialling for some virtual time.
func runFor(t *testing.T, period time.Duration, dial func() (net.Conn, error)) (dials int64, problems, log string) {
	t.Setenv("FERRY_TEST_PASSWORD", "s3cret")
	synctest.Test(t, func(t *testing.T) {
		var logged bytes.Buffer
		var count atomic.Int64
		pumps := New(Config{Logger: slog.New(slog.NewTextHandler(&logged, nil)), Dial: func(context.Context, string) (net.Conn, error) {
			count.Add(1)
			return dial()
		}})
		pumps.Adopt([]topology.OutsideEnd{{Lane: "s", Inbound: true, Broker: endpoint.Broker{Address: "mq:1", Vhost: "/", PasswordEnv: "FERRY_TEST_PASSWORD"}}})
		pumps.Start()
		time.Sleep(period)
		for _, fault := range pumps.Problems() {
			problems += fault.Text
		}
		stopping := time.Now()
		if pumps.Close(); time.Since(stopping) > closingGrace {
			t.Errorf("Close took %v", time.Since(stopping))
		}
		dials, log = count.Load(), logged.String()
	})
	return dials, problems, log
}

func TestRedialsForEverWithoutFloodOrSecret(t *testing.T) {
	dials, problems, log := runFor(t, time.Hour, func() (net.Conn, error) { return nil, errors.New("not with s3cret\x1b") })
	if lines := strings.Count(log, "\n"); dials < 240 || dials > 330 || lines < 48 || lines > 61 {
		t.Errorf("an hour brought %d dials and %d log lines", dials, lines)
	}
	if want := `shovel "s" cannot receive from amqp://mq:1: not with [password] `; problems != want || strings.Contains(log, "s3cret") {
		t.Errorf("got %q, and the log\n%s", problems, log)
	}
}

func TestGivesUpOnASilentBroker(t *testing.T) {
	dials, problems, _ := runFor(t, time.Minute, func() (net.Conn, error) {
		ours, theirs := net.Pipe()
		go func() { _, _ = io.Copy(io.Discard, theirs) }()
		return ours, nil
	})
	if dials != 4 || !strings.Contains(problems, "did not answer") {
		t.Errorf("%d dials, and %q", dials, problems)
	}
}

func TestSocketReadsOnlyAWindowAhead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const chunkBytes = 4096
		ours, theirs := net.Pipe()
		s := newSocket(ours)
		defer func() { _ = s.Close() }()
		s.setAwaitingMessage(false)
		var written atomic.Int64
		go func() { _, _ = io.Copy(io.Discard, s) }()
		go func() {
			for chunk := make([]byte, chunkBytes); written.Load() < 4*windowBytes; written.Add(chunkBytes) {
				if _, err := theirs.Write(chunk); err != nil {
					return
				}
			}
		}()
		for windows := int64(1); windows <= 2; windows++ {
			if synctest.Wait(); written.Load()/windowBytes != windows {
				t.Fatalf("read %d bytes, want %d windows", written.Load(), windows)
			}
			s.took(windowBytes)
		}
	})
}

func TestAnotherUsersIDBecomesAHeader(t *testing.T) {
	event := broker.Event{Message: message.Message{Properties: (&props.Properties{UserID: "ann"}).Append(nil)}}
	sent, _, err := new(pump).toOutside(event, "shovel", 0)
	if err != nil || sent.UserId != "" || sent.Headers[userHeader] != "ann" {
		t.Errorf("got %+v, %v", sent, err)
	}
}
