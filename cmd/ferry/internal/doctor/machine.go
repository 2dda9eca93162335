package doctor

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/store"
)

const (
	// earliestYear is before any release, so a clock that reads less has never been set.
	earliestYear = 2025

	timedSyncs     = 21
	timedSyncLimit = 2 * time.Second
	slowSync       = 50 * time.Millisecond
)

func (s *siteState) checkClock(context.Context, string) (d Result) {
	const fix = "links and delivery are not affected, but TLS clients, tokens and the ages of messages across a restart are; set the clock, as with NTP"
	now := time.Now()
	reading := now.UTC().Format(time.RFC3339)
	if now.Year() < earliestYear {
		d.add(verdictFailed, "it reads %s, and has not been set; %s", reading, fix)
		return d
	}
	d.add(verdictOK, "it reads %s", reading)
	if info, err := os.Stat(s.dataOrSiteFolder()); err == nil && info.ModTime().After(now.Add(time.Hour)) {
		d.add(verdictWarning, "this folder was written at %s, which is in the future; %s", info.ModTime().UTC().Format(time.RFC3339), fix)
	}
	switch {
	case s.status != nil:
		if s.repeatProblems(&d, "clock-skew", "clock-unset"); d.Verdict == verdictOK {
			d.add(verdictOK, "the node reports no skew to any neighbour whose link is up")
		}
	case s.examiner != nil:
		d.add(verdictSkipped, "only a running node compares it with its neighbours' clocks")
	}
	return d
}

func (s *siteState) dataOrSiteFolder() string {
	data := s.config.DataDir()
	if _, err := os.Stat(data); err != nil {
		return s.dir
	}
	return data
}

func (s *siteState) checkSync(context.Context, string) (d Result) {
	times, err := timeSyncs(filepath.Join(s.dataOrSiteFolder(), "doctor-"+rand.Text()+".tmp"))
	if err != nil {
		d.add(verdictFailed, "%v; run this as the node's user, and check that the disk is writable and healthy", err)
		return d
	}
	slices.Sort(times)
	usual, worst := times[len(times)/2], times[len(times)-1]
	verdict, advice := verdictOK, ""
	if usual > slowSync {
		verdict, advice = verdictWarning, `; every confirm waits that long, so use a faster disk, publish without waiting for each confirm, or choose durability "relaxed"`
	}
	d.add(verdict, "the median of %d is %s, and the worst %s%s", len(times), output.Millis(usual.Seconds()*1000), output.Millis(worst.Seconds()*1000), advice)
	return d
}

// timeSyncs appends small records to a new file, with the calls that the log uses.
func timeSyncs(path string) (times []time.Duration, err error) {
	file, err := store.OSDisk().Open(path, true)
	if err != nil {
		return nil, err
	}
	gone := os.Remove(path) == nil // at once where the system allows, so that nothing is ever left
	defer func() {
		if err = errors.Join(err, file.Close()); !gone {
			err = errors.Join(err, os.Remove(path))
		}
	}()
	record := make([]byte, 4096)
	for began := time.Now(); err == nil && len(times) < timedSyncs && time.Since(began) < timedSyncLimit; {
		start := time.Now()
		if _, err = file.WriteAt(record, int64(len(times)*len(record))); err == nil {
			err = file.Sync()
		}
		times = append(times, time.Since(start))
	}
	return times, err
}

func (s *siteState) checkDisk(context.Context, string) (d Result) {
	free, total, reserve, err := store.Room(s.dataOrSiteFolder())
	if err != nil {
		d.add(verdictFailed, "the free space cannot be read: %v", err)
		return d
	}
	return diagnoseRoom(free, total, reserve)
}

func diagnoseRoom(free, total, reserve int64) (d Result) {
	room := output.Bytes(free) + " of " + output.Bytes(total) + " are free"
	switch usable := free - reserve; {
	case total == 0:
		d.add(verdictSkipped, "the file system does not report its size")
	case usable <= 0:
		d.add(verdictFailed, "%s, and the node keeps %s in reserve, so publishers wait; free some space, or drain the queues", room, output.Bytes(reserve))
	case usable < min(total/10, 10<<30):
		d.add(verdictWarning, "%s, which leaves %s for backlogs; free some space before the next outage", room, output.Bytes(usable))
	default:
		d.add(verdictOK, "%s, which leaves %s for backlogs", room, output.Bytes(usable))
	}
	return d
}
