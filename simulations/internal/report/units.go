package report

import (
	"fmt"
	"strconv"
	"strings"
)

const (
	minute = 60
	hour   = 60 * minute
	day    = 24 * hour
	year   = 365 * day
)

// Seconds spells a time in at most two units.
func Seconds(seconds float64) string {
	whole := int64(seconds + 0.5)
	two := func(large, small int64, largeName, smallName string) string {
		rounded := (whole + small/2) / small * small
		if rest := rounded % large / small; rest > 0 {
			return fmt.Sprintf("%d%s %d%s", rounded/large, largeName, rest, smallName)
		}
		return fmt.Sprintf("%d%s", rounded/large, largeName)
	}
	switch {
	case seconds == 0:
		return "0s"
	case seconds < 0.9995:
		return fmt.Sprintf("%.0fms", seconds*1000)
	case whole < minute:
		return strings.TrimSuffix(fmt.Sprintf("%.1f", seconds), ".0") + "s"
	case whole < hour:
		return two(minute, 1, "m", "s")
	case whole < day:
		return two(hour, minute, "h", "m")
	case seconds < 2*year:
		return two(day, hour, "d", "h")
	}
	return fmt.Sprintf("%.0f years", seconds/year)
}

func spellBytes(count int64) string {
	value := float64(count)
	for _, unit := range []string{"B", "KiB", "MiB", "GiB"} {
		if value < 1024 {
			return strings.TrimSuffix(fmt.Sprintf("%.1f", value), ".0") + " " + unit
		}
		value /= 1024
	}
	return fmt.Sprintf("%.1f TiB", value)
}

// spellCount groups the digits of a count by thousands.
func spellCount(count int64) string {
	digits := strconv.FormatInt(count, 10)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}
