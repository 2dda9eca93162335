package monitor

import (
	"encoding/json"
	"testing"
)

func FuzzReport(f *testing.F) {
	f.Add([]byte(`{"release":"1","problems":[{"code":"link-down"}],"relayed":[{"lanes":[{}]}]}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		var report SiteReport
		if json.Unmarshal(text, &report) != nil {
			return
		}
		if report.shorten(); max(len(report.Links), len(report.Backlogs), len(report.Relayed), len(report.Arrivals)) > maxReportRows {
			t.Fatalf("%+v was not shortened", report)
		}
	})
}
