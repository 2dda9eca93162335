package logs

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

type line struct {
	Msg, Peer string
	Repeated  int
}

// record runs in virtual time, and returns the lines and how many events they stand for.
func record(t *testing.T, events func(*Log)) (lines []line, told int) {
	var output bytes.Buffer
	synctest.Test(t, func(*testing.T) {
		log := New(slog.NewJSONHandler(&output, nil))
		events(log)
		synctest.Wait()
		log.Close()
	})
	for text := range strings.Lines(output.String()) {
		var l line
		if err := json.Unmarshal([]byte(text), &l); err != nil {
			t.Fatal(err)
		}
		lines, told = append(lines, l), told+max(l.Repeated, 1)
	}
	return lines, told
}

func TestALongOutageIsSummarisedAndNothingGoesUncounted(t *testing.T) {
	for _, c := range []struct {
		peers, mostLines int
		every            time.Duration
	}{{1, 4 * 30, 5 * time.Second}, {1, 4 * 30, 5 * time.Minute}, {500, 21 * 30, 2 * time.Second}} {
		events := int(24 * time.Hour / c.every)
		lines, told := record(t, func(log *Log) {
			for i := range events {
				log.Logger().Warn("link down", "peer", fmt.Sprint("shop-", i%c.peers))
				time.Sleep(c.every)
			}
		})
		t.Logf("%d events about %d peers in a day took %d lines", events, c.peers, len(lines))
		if told != events || len(lines) > c.mostLines {
			t.Errorf("%d lines tell of %d of the %d events; want all of them in at most %d", len(lines), told, events, c.mostLines)
		}
	}
}

func TestAFloodHidesNoOtherSubjectOrMessage(t *testing.T) {
	lines, _ := record(t, func(log *Log) {
		for range 100 {
			log.Logger().With("peer", "a").Warn("link down")
		}
		log.Logger().Warn("link down", "peer", "b")
		log.Logger().Warn("disk full")
		time.Sleep(firstPeriod + time.Second)
		log.Logger().Warn("after a minute")
	})
	const want = "[{link down a 0} {link down a 0} {link down a 0} {link down b 0} {disk full  0} {link down a 97} {after a minute  0}]"
	if got := fmt.Sprint(lines); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestMessagesThatAllDifferAreBoundedToo(t *testing.T) {
	lines, told := record(t, func(log *Log) {
		for i := range 5000 {
			log.Logger().Warn(fmt.Sprint(i))
		}
	})
	if told != 5000 || len(lines) > maxMessages+linesPerMessage {
		t.Errorf("%d lines tell of %d events", len(lines), told)
	}
}

func TestTheLevelOverridesTheOutputsAndDebugHoldsNothingBack(t *testing.T) {
	lines, _ := record(t, func(log *Log) {
		logger := log.Logger().With("peer", "a")
		logger.Debug("hidden")
		log.SetLevel(slog.LevelDebug)
		for range 50 {
			logger.Debug("shown")
		}
		log.SetLevel(slog.LevelError)
		logger.Warn("hidden")
	})
	if len(lines) != 50 || strings.Contains(fmt.Sprint(lines), "hidden") {
		t.Errorf("got %v", lines)
	}
}
