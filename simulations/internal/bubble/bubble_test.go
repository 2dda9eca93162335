package bubble

import (
	"context"
	"errors"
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
	var held sync.Mutex
	held.Lock()
	defer held.Unlock()
	err := Run(t.Context(), Options{Pulse: time.Second, Patience: watchInterval}, func(context.Context) { held.Lock() })
	if stuck := new(StuckError); !errors.As(err, &stuck) || !strings.Contains(stuck.Stacks, "sync.(*Mutex).Lock") {
		t.Fatal(err)
	}
}

func TestLeakedGoroutineIsReported(t *testing.T) {
	err := Run(t.Context(), patient, func(context.Context) { go func() { <-make(chan int) }() })
	if !errors.As(err, new(*StuckError)) {
		t.Fatal(err)
	}
}

func TestCancelReachesInside(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := Run(ctx, patient, func(inside context.Context) { <-inside.Done() }); !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
}
