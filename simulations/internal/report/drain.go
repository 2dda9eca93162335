package report

import "slices"

// MeasureDrains sets the drain time of each fault that was healed, from the deliveries and the samples.
func (r *Result) MeasureDrains() {
	for i := range r.Faults {
		if fault := &r.Faults[i]; fault.EndSeconds != nil && *fault.EndSeconds > fault.StartSeconds {
			fault.DrainSeconds = r.drainAfter(*fault.EndSeconds)
		}
	}
}

// drainAfter returns how long the messages that were confirmed by the end of a fault took to arrive.
// What goes on waiting behind a fault that overlaps this one is counted there.
func (r *Result) drainAfter(end float64) *float64 {
	later := func(f Fault) bool { return f.EndSeconds == nil || *f.EndSeconds > end }
	if !slices.ContainsFunc(r.Faults, later) {
		return r.DrainSeconds
	}
	until, overlapped := r.Duration.Seconds(), false
	for _, other := range r.Faults {
		if other.StartSeconds <= end && later(other) {
			if overlapped = true; other.EndSeconds != nil {
				until = min(until, *other.EndSeconds)
			}
		}
	}
	last, delivered := end, false
	for _, delivery := range r.Deliveries {
		if at := delivery.At.Seconds(); delivery.Prompt && delivery.Confirmed.Seconds() <= end && at <= until {
			last, delivered = max(last, at), true
		}
	}
	// Samples show the backlogs that no fast consumer waits for, but not which of two faults holds them up.
	if overlapped {
		if !delivered {
			return nil
		}
		return new(last - end)
	}
	for _, sample := range r.Backlogs {
		switch at := sample.At.Seconds(); {
		case at <= end:
		case sample.Oldest.Seconds() >= at-end:
			last, delivered = max(last, at), delivered && last > at
		case delivered:
			return new(last - end)
		default:
			return new(at - end)
		}
	}
	return nil
}
