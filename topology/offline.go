package topology

import (
	"fmt"
	"time"

	"github.com/ferrymq/ferry/topology/internal/field"
)

// leastBytesPerMinute is one small message. The file does not say how much is published, but a limit that cannot keep even this is too low.
const leastBytesPerMinute = 1024

// checkOffline warns of limits that a site would meet before its offline time is over, when nothing has told the operator that it is away.
func (a *linter) checkOffline() {
	for _, f := range a.federations {
		a.checkOfflineBacklog(&f.laneRule)
	}
	for _, s := range a.shovels {
		a.checkOfflineBacklog(&s.laneRule)
	}
	warned := map[int]bool{}
	for i, site := range a.sites.All() {
		if limit := a.diskLimit(i, field.DefaultVhost); limit != nil && site.Offline > 0 && !warned[limit.line] && isTooSmall(limit.Value, site.Offline) {
			warned[limit.line] = true
			a.warn(limit.line, offlineTime(site)+", and this disk limit cannot keep even 1 KiB a minute for that long", `raise the limit, or shorten "offline"`)
		}
	}
}

// checkOfflineBacklog takes the longest time at either end, since messages wait whichever of the two is away.
func (a *linter) checkOfflineBacklog(rule *laneRule) {
	var longest Site
	for i := range rule.from.Union(rule.to).All() {
		if a.sites.At(i).Offline > longest.Offline {
			longest = a.sites.At(i)
		}
	}
	if longest.Offline == 0 || !rule.crosses() {
		return
	}
	backlog := rule.lane.Backlog
	if backlog.MaxAge > 0 && backlog.MaxAge < longest.Offline {
		a.warn(rule.line, fmt.Sprintf("%s, and this backlog's max_age drops messages after %s", offlineTime(longest), inUnits(int64(backlog.MaxAge), durationUnits)),
			`raise max_age, or shorten "offline"`)
	}
	if backlog.MaxBytes > 0 && !backlog.KeepLatest && isTooSmall(float64(backlog.MaxBytes), longest.Offline) {
		a.warn(rule.line, offlineTime(longest)+", and this backlog's max_bytes cannot keep even 1 KiB a minute for that long", `raise max_bytes, or shorten "offline"`)
	}
}

func isTooSmall(bytes float64, offline time.Duration) bool {
	return bytes < leastBytesPerMinute*offline.Minutes()
}

func offlineTime(site Site) string {
	return fmt.Sprintf("site %s may be offline for %s", quote(site.Name), inUnits(int64(site.Offline), durationUnits))
}
