package main

import "testing"

func TestBench(t *testing.T) {
	t.Parallel()
	site := newNetwork(t, "two-sites.toml", localQueues).site("edge").start()
	var result struct {
		Passed              bool
		Confirmed, Received int
		PerSecond           float64 `json:"messages_per_second"`
	}
	site.ferry("bench", "--count", "500", "--publishers", "3", "--consumers", "2", "--exchange", "amq.topic", "--body", "random", "--json").exits(0).decode(&result)
	if !result.Passed || result.Confirmed != 500 || result.Received != 500 || result.PerSecond <= 0 {
		t.Errorf("got %+v", result)
	}

	// A run leaves nothing behind, and takes nothing that is not its own.
	small := []string{"bench", "--queue", "jobs", "--count", "20", "--size", "200000", "--body", "random"}
	site.ferry(small...).exits(0).prints("all 20 messages arrived once")
	site.ferry("pub", "--queue", "jobs", "real work").exits(0)
	site.ferry(small...).exits(1).logs("no benchmark published")
	site.receives("jobs", "real work")

	site.ferry("bench", "--queue", "absent", "--body", "random").exits(1).logs("NOT_FOUND")
	site.ferry("bench", "--size", "3").exits(2).logs("the size is from 64")
	site.ferry("bench", "--count", "0").exits(2).logs("above zero")
}
