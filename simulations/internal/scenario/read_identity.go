package scenario

import "github.com/ferrymq/ferry/topology/tomlfile"

// readIdentityFault reads the keys of a restore, a clone and a wrong clock.
func readIdentityFault(fault *Fault, entry tomlfile.Value) {
	switch fault.Kind {
	case Restore:
		age := entry.Require("age", `"5m"`)
		if fault.CopyAge = positiveDuration(age); fault.CopyAge > fault.Start {
			age.Report("the copy would be older than the run", `make it no longer than "start"`)
		}
	case Clone:
		fault.EmptyClone, _ = entry.Get("empty").Bool()
	case Clock:
		ahead, behind := positiveDuration(entry.Get("ahead")), positiveDuration(entry.Get("behind"))
		fault.ClockError = ahead - behind
		fault.ClockReset, _ = entry.Get("reset").Bool()
		if ahead > 0 && behind > 0 || fault.ClockReset == (ahead+behind > 0) {
			entry.Report("a clock is wrong in exactly one way", `give one of ahead = "1h", behind = "1h" and reset = true`)
		}
	}
}
