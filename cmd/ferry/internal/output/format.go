package output

import (
	"fmt"
	"time"
)

// Bytes gives a size such as "1.5 MiB".
func Bytes(count int64) string {
	if count < 1024 {
		return fmt.Sprintf("%d B", count)
	}
	size, prefixes := float64(count)/1024, "KMGTPE"
	for ; size >= 1024; size /= 1024 {
		prefixes = prefixes[1:]
	}
	return fmt.Sprintf("%.1f %ciB", size, prefixes[0])
}

// Count gives "1 site" or "2 sites".
func Count[N int | int64 | uint64](count N, noun string) string {
	if count != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", count, noun)
}

// Seconds gives a duration such as "1m30s" or "2d3h".
func Seconds(seconds float64) string {
	const day = 24 * time.Hour
	span := time.Duration(seconds) * time.Second
	if span < day {
		return span.String()
	}
	return fmt.Sprintf("%dd%dh", span/day, span%day/time.Hour)
}

// InVhost gives "name@vhost", or only the name in the default vhost.
func InVhost(name, vhost string) string {
	if vhost == "/" {
		return name
	}
	return name + "@" + vhost
}

// Millis gives a short duration such as "12.5 ms".
func Millis(millis float64) string {
	if millis < 1000 {
		return fmt.Sprintf("%.1f ms", millis)
	}
	return time.Duration(millis * float64(time.Millisecond)).Round(10 * time.Millisecond).String()
}

// ListenerURL gives a listener's URL, or "off".
func ListenerURL(scheme, address string) string {
	if address == "" || address == "off" {
		return "off"
	}
	return scheme + "://" + address
}
