package tomlfile

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"
)

var (
	durationUnits = map[string]float64{
		"ns": 1, "us": 1e3, "µs": 1e3, "ms": 1e6,
		"s": 1e9, "sec": 1e9, "second": 1e9, "seconds": 1e9,
		"m": 60e9, "min": 60e9, "minute": 60e9, "minutes": 60e9,
		"h": 3600e9, "hour": 3600e9, "hours": 3600e9,
		"d": 86400e9, "day": 86400e9, "days": 86400e9,
		"w": 604800e9, "week": 604800e9, "weeks": 604800e9,
	}
	// A small "b" could be bits or bytes, so sizes need the capital and bandwidths the word.
	sizeUnits = map[string]float64{
		"B": 1, "kB": 1e3, "KB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12,
		"KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "TiB": 1 << 40,
	}
	bandwidthUnits = map[string]float64{
		"bit": 1, "kbit": 1e3, "Kbit": 1e3, "Mbit": 1e6, "mbit": 1e6, "Gbit": 1e9, "gbit": 1e9,
		"bps": 1, "kbps": 1e3, "Kbps": 1e3, "Mbps": 1e6, "Gbps": 1e9,
	}

	quantity = regexp.MustCompile(`^\s*(\d+(?:\.\d+)?)\s*(\pL+)\s*`)
	grouped  = regexp.MustCompile(`^\s*[1-9]\d{0,2}\.\d00(\D|$)`) // as in 1.000 or 2.500
	rate     = regexp.MustCompile(`^\s*(\d+(?:\.\d+)?)\s*/\s*(\d*)(.+)$`)
)

// Duration returns a time span such as "500ms", "1h30m" or "7d". It may be zero.
func (v Value) Duration() (time.Duration, bool) {
	total, ok := v.measure("a duration", `"30s", "1h30m" or "7d" (ms, s, m, h, d, w)`, func(text string) (float64, bool) {
		return sum(text, durationUnits, 6)
	})
	return time.Duration(math.Round(total)), ok
}

// Size returns the bytes in a size such as "256B", "10MB" or "2 GiB". It may be zero.
func (v Value) Size() (int64, bool) {
	total, ok := v.measure("a size", `"500MB" or "2GiB" (B, kB, MB, GB, TB, KiB, MiB, GiB, TiB)`, func(text string) (float64, bool) {
		return sum(text, sizeUnits, 1)
	})
	return int64(math.Round(total)), ok
}

// Bandwidth returns the bits per second in a speed such as "512kbit" or "10 Mbit/s". It may be zero.
func (v Value) Bandwidth() (int64, bool) {
	total, ok := v.measure("a bandwidth", `"512kbit" or "10Mbit" (bit, kbit, Mbit, Gbit)`, func(text string) (float64, bool) {
		return sum(strings.TrimSuffix(text, "/s"), bandwidthUnits, 1)
	})
	return int64(math.Round(total)), ok
}

// Rate returns the events per second in a rate such as "100/s", "6/min" or "1/10s". It may be zero.
func (v Value) Rate() (float64, bool) {
	return v.measure("a rate", `"100/s", "6/min" or "1/10s"`, func(text string) (float64, bool) {
		parts := rate.FindStringSubmatch(text)
		if parts == nil {
			return 0, false
		}
		if parts[2] == "" {
			parts[2] = "1"
		}
		count, err := strconv.ParseFloat(parts[1], 64)
		period, ok := sum(parts[2]+parts[3], durationUnits, 1)
		return count * 1e9 / period, err == nil && ok && period > 0
	})
}

func (v Value) measure(what, examples string, parse func(string) (float64, bool)) (float64, bool) {
	fix := "write a number and its unit in quotes, as in " + examples
	text, ok := typed[string](v, what+" with a unit", fix)
	if !ok {
		return 0, false
	}
	total, ok := parse(strings.Join(strings.FieldsFunc(text, unicode.IsSpace), " "))
	switch {
	case !ok && strings.Contains(text, ","):
		v.Report(fmt.Sprintf("%s has a comma in %s, which could mark decimals or thousands", v.Subject(), Quote(text)),
			"write decimals with a point, and thousands with no separator")
	case !ok:
		v.Report(fmt.Sprintf("%s must be %s with a unit, not %s", v.Subject(), what, Quote(text)), fix)
	case grouped.MatchString(text):
		v.Report(fmt.Sprintf("%s has a point in %s, which could mark decimals or thousands", v.Subject(), Quote(text)),
			"use a smaller unit, and write thousands with no separator")
	case total >= 1<<62:
		v.Report(fmt.Sprintf("%s is too large: %s", v.Subject(), Quote(text)), "use a smaller value")
	default:
		return total, true
	}
	return 0, false
}

// sum adds up at most maxTerms numbers with units.
func sum(text string, units map[string]float64, maxTerms int) (total float64, ok bool) {
	for range maxTerms {
		parts := quantity.FindStringSubmatch(text)
		if parts == nil {
			break
		}
		number, err := strconv.ParseFloat(parts[1], 64)
		scale, known := units[parts[2]]
		if err != nil || !known {
			break
		}
		total += number * scale
		if text = text[len(parts[0]):]; text == "" {
			return total, true
		}
	}
	return 0, false
}
