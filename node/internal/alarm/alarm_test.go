package alarm

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/store"
)

func TestAlarmsRingOnTimeInOrderAndEachInATransactionOfItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, err := store.Open(t.TempDir(), store.Options{})
		if err != nil {
			t.Fatal(err)
		}
		defer log.Close()
		clock, began := NewClock(log), time.Now()
		var alarms [6]Alarm
		var rung []int
		inThis := 0
		set := func(i int, delay time.Duration) {
			clock.Set(&alarms[i], delay, func(*store.Tx) {
				if inThis++; inThis > 1 || time.Since(began) != delay {
					t.Errorf("alarm %d rang after %v, as number %d of its transaction", i, time.Since(began), inThis)
				}
				rung = append(rung, i)
			})
		}
		log.Update(func(tx *store.Tx) {
			tx.OnEnd(func(*store.Tx) { inThis = 0 })
			for i, seconds := range []time.Duration{9, 2, 2, 1, 2, 20} {
				set(i, seconds*time.Second)
			}
			set(0, 2*time.Second)
			clock.Cancel(&alarms[3])
		})
		time.Sleep(10 * time.Second)
		log.Update(func(*store.Tx) {
			clock.Stop()
			set(3, time.Second)
		})
		time.Sleep(time.Minute)
		log.Update(func(*store.Tx) {
			if !slices.Equal(rung, []int{1, 2, 4, 0}) || alarms[5].IsSet() {
				t.Errorf("these rang: %v", rung)
			}
		})
	})
}
