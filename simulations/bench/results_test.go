package main

import (
	"encoding/xml"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAPartialRunUpdatesOnlyItsRows(t *testing.T) {
	dir := t.TempDir()
	page := filepath.Join(dir, pageFile)
	if err := os.MkdirAll(filepath.Dir(page), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(page, []byte("above\n"+beginMarker+"stale\n"+endMarker+"below\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	race := func(title string, ferryRate float64, failure error) *outcome {
		s := &sitting{ctx: t.Context()}
		s.record(title, contender{name: "Ferry", fsync: true}, ferryRate, perSecond)
		s.record(title, contender{name: "Ferry, library", library: true}, 1, perSecond)
		s.record(title, contender{name: "slow", peer: peerNATS}, 10, perSecond)
		s.record(title, contender{name: "a & b", peer: peerNATS}, 1000, perSecond)
		s.fail("third", failure)
		s.judgeRate(title, 3, "the best", func(figure) bool { return true })
		return &s.outcome
	}
	for _, measured := range []results{
		{"loopback": race("One", 123_456, nil), "latency": race("Two", 9000, nil)},
		{"latency": race("Two", 2990, nil), "idle": race("Three", 5000, errors.New("lost one\nlogs"))},
	} {
		if err := publish(dir, measured); err != nil {
			t.Fatal(err)
		}
	}
	text, pageErr := os.ReadFile(page)
	chart, chartErr := os.ReadFile(filepath.Join(dir, chartFile))
	if err := errors.Join(pageErr, chartErr, xml.Unmarshal(chart, new(struct{}))); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		"above\n" + beginMarker, endMarker + "below\n", "Not measured: `json-clean`",
		"| One | 3 times the best | 123.46 times a & b | yes |", "| One | msg/s | Ferry: **123,000**; ",
		"| Two | 3 times the best | 2.99 times a & b | **no** |",
		"| 5.00 times a & b | unproven |", "| third: lost one | **failed** |",
	} {
		if !strings.Contains(string(text), want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
	if strings.Contains(string(text), "stale") || strings.Contains(string(text), "9,000") {
		t.Errorf("old results remain in:\n%s", text)
	}
}

func TestTheManualHasThePageThatIsRewritten(t *testing.T) {
	page, err := os.ReadFile(filepath.Join("../../docs", pageFile))
	if err != nil || !strings.Contains(string(page), beginMarker) || !strings.Contains(string(page), endMarker) {
		t.Errorf("%s is missing, or lacks its markers: %v", pageFile, err)
	}
}
