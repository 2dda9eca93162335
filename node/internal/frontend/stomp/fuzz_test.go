package stomp

import "testing"

func FuzzDestination(f *testing.F) {
	for _, seed := range []string{"/topic/a.%2F.b", "/exchange/x/k", "/exchange/x", "/queue/%", "/amq/queue/q", "/temp-queue/t"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		read, err := parseDestination(text)
		if err != nil || read.prefix != topicPrefix && read.prefix != exchangePrefix {
			return
		}
		if again, err := parseDestination(formatDestination(read.exchange, read.key)); err != nil || again.exchange != read.exchange || again.key != read.key {
			t.Errorf("%+v came back as %+v, %v", read, again, err)
		}
	})
}
