package pace

import "time"

// What a metered link spends, in each direction, on news of other sites: their links and their addresses.
const (
	budgetBytesPerSecond = 1
	BudgetBurstBytes     = 16 << 10
	// A link that carries messages earns this fraction of their bytes on top, so its routes stay fresh.
	budgetShare = 32
	// DeliveryBytes stands for the packet headers and the acknowledgement that each sending adds.
	DeliveryBytes = 160
	// budgetRecheck bounds the wait to notice what messages have earned.
	budgetRecheck = time.Minute
)

// Budget is a token bucket that may be overdrawn, since a frame is never cut short.
type Budget struct {
	owed    float64
	at      time.Time
	carried int64
}

// Wait returns how long to hold news back, given all that the connection has carried.
func (b *Budget) Wait(carriedBytes int64) time.Duration {
	earned := time.Since(b.at).Seconds()*budgetBytesPerSecond + float64(carriedBytes-b.carried)/budgetShare
	b.owed, b.at, b.carried = max(0, b.owed-earned), time.Now(), carriedBytes
	if b.owed <= BudgetBurstBytes {
		return 0
	}
	return min(time.Duration((b.owed-BudgetBurstBytes)/budgetBytesPerSecond+1)*time.Second, budgetRecheck)
}

// Spend pays for one write. A negative size costs nothing.
func (b *Budget) Spend(size int) {
	if size > 0 {
		b.owed += float64(size + DeliveryBytes)
	}
}
