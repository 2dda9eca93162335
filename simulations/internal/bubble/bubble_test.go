package bubble

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync"
	"testing"
	"time"
)

var patient = Options{Pulse: time.Hour, Patience: time.Hour}

func TestTimeIsVirtual(t *testing.T) {
	var took time.Duration
	err := Run(t.Context(), patient, func(ctx context.Context) {
		start := time.Now()
		Sleep(ctx, 1000*time.Hour)
		took = time.Since(start)
	})
	if err != nil || took != 1000*time.Hour {
		t.Fatal(took, err)
	}
}

func TestWatchdogReportsHangWithStacks(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	var held sync.Mutex
	held.Lock()
	defer held.Unlock()
	err := Run(t.Context(), Options{Pulse: time.Second, Patience: watchInterval}, func(context.Context) { held.Lock() })
	stuck, ok := errors.AsType[*StuckError](err)
	if !ok || strings.Contains(err.Error(), "\n") || !strings.Contains(err.Error(), stuck.StacksPath) {
		t.Fatal(err)
	}
	if stacks, err := os.ReadFile(stuck.StacksPath); !strings.Contains(string(stacks), "sync.(*Mutex).Lock") {
		t.Fatalf("the file lacks the waiting goroutine: %v", err)
	}
}

func TestLeakedGoroutineIsReported(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	err := Run(t.Context(), patient, func(context.Context) { go func() { <-make(chan int) }() })
	if !errors.As(err, new(*StuckError)) {
		t.Fatal(err)
	}
}

func TestCancelEndsAStuckRunAndReachesInside(t *testing.T) {
	var held, ended sync.Mutex // unlike channels, these work across the bubble's edge
	held.Lock()
	ended.Lock()
	ctx, cancel := context.WithCancel(t.Context())
	options := patient
	options.Progress = func(time.Duration) { cancel() }
	err := Run(ctx, options, func(inside context.Context) {
		defer ended.Unlock()
		held.Lock()
		<-inside.Done()
	})
	if !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	held.Unlock()
	ended.Lock()
}

func TestALongRunStillPulsesOften(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	var held sync.Mutex
	held.Lock()
	defer held.Unlock()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	options := Options{Pulse: time.Hour, Patience: time.Minute, Progress: func(elapsed time.Duration) {
		if elapsed == time.Minute {
			cancel()
		}
	}}
	err := Run(ctx, options, func(context.Context) {
		time.Sleep(time.Minute + time.Second)
		held.Lock()
	})
	if !errors.Is(err, context.Canceled) {
		t.Fatal("the first minute went unseen:", err)
	}
}
