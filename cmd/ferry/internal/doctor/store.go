package doctor

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/store"
)

// DamagedMessages counts the unreadable messages of one queue, one lane or one other list.
type DamagedMessages struct {
	Vhost    string `json:"vhost,omitempty"`
	Queue    string `json:"queue,omitempty"`
	Origin   string `json:"origin,omitempty"`
	Lane     string `json:"lane,omitempty"`
	To       string `json:"to,omitempty"`
	List     string `json:"list,omitempty"`
	Messages int    `json:"messages"`
}

func (s *siteState) checkStore(context.Context, string) Result {
	switch report, err := store.Verify(s.config.DataDir()); {
	case errors.Is(err, store.ErrLocked):
		return Result{Verdict: verdictSkipped, Summary: "the node is running; stop it to verify its store, or see 'ferry status' for the damage that it has found"}
	case errors.Is(err, fs.ErrNotExist):
		return Result{Verdict: verdictSkipped, Summary: "there is no store in " + s.config.DataDir() + " yet"}
	case err != nil:
		return Result{Verdict: verdictFailed, Summary: err.Error()}
	default:
		return diagnoseStore(report)
	}
}

func diagnoseStore(report store.Report) Result {
	d := Result{Verdict: verdictOK, Summary: "all " + output.Bytes(report.LogBytes) + " of the log are intact", Damaged: countDamaged(report.Damaged)}
	if report.Index != nil {
		d.Verdict = verdictWarning
		d.Details = append(d.Details, fmt.Sprintf("index.db: %v; the next start rebuilds it", report.Index))
	}
	for _, name := range report.Copies {
		d.Verdict = verdictWarning
		d.Details = append(d.Details, name+": it is missing or damaged, which loses nothing while its segment is intact")
	}
	for _, damage := range report.Damage {
		if damage.Incomplete {
			damage.Problem += "; its record of changes is lost too, so more messages than are counted may be missing, and some may be repeated"
		}
		d.Details = append(d.Details, damage.File+": "+damage.Problem)
	}
	total := 0
	for _, each := range d.Damaged {
		total += each.Messages
		d.Details = append(d.Details, fmt.Sprintf("%s: %s damaged", each.holder(), output.Count(each.Messages, "message")))
	}
	if len(report.Damage)+total > 0 {
		d.Verdict = verdictFailed
		d.Summary = fmt.Sprintf("the log is damaged, and %s cannot be read; the node still starts, and keeps the rest", output.Count(total, "message"))
	}
	return d
}

func (d DamagedMessages) holder() string {
	switch {
	case d.Queue != "":
		return output.InVhost("queue "+d.Queue, d.Vhost)
	case d.Lane != "":
		return fmt.Sprintf("lane %s from %s to %s", d.Lane, d.Origin, cmp.Or(d.To, "any of its sites"))
	}
	return "list " + d.List
}

func countDamaged(keysByList map[string][]uint64) (all []DamagedMessages) {
	for _, list := range slices.Sorted(maps.Keys(keysByList)) {
		holder, keys := holderOf(list), keysByList[list]
		if holder.Lane != "" {
			// The pieces of a message have the positions just below its end, which is a multiple of 65,536.
			keys = slices.CompactFunc(keys, func(a, b uint64) bool { return (a-1)>>16 == (b-1)>>16 })
		}
		at := slices.IndexFunc(all, func(other DamagedMessages) bool {
			other.Messages = 0
			return other == holder
		})
		if at < 0 {
			at, all = len(all), append(all, holder)
		}
		all[at].Messages += len(keys)
	}
	return all
}

// holderOf reads the name that a node gives a list.
func holderOf(list string) DamagedMessages {
	switch kind, rest, _ := strings.Cut(list, "/"); {
	case kind == "priority" && rest != "":
		return holderOf("queue/" + rest[1:])
	case kind == "queue" || kind == "delayed":
		length, rest, _ := strings.Cut(rest, ":")
		if n, err := strconv.Atoi(length); err == nil && n >= 0 && n < len(rest) {
			return DamagedMessages{Vhost: rest[:n], Queue: rest[n+1:]}
		}
	case strings.HasPrefix(list, "lanes/flow/"):
		var names [3]string
		rest = strings.TrimPrefix(rest, "flow/")
		for i := range names {
			if length, n := binary.Uvarint([]byte(rest)); n > 0 && length <= uint64(len(rest)-n) {
				names[i], rest = rest[n:][:length], rest[n:][length:]
			}
		}
		return DamagedMessages{Origin: names[0], Lane: names[1], To: names[2]}
	}
	return DamagedMessages{List: list}
}
