package replicas

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

func TestALeaderThatIsCutOffConfirmsNoTransientMessage(t *testing.T) {
	withFleet(t, hq("a", "b", "c")+rules, func(f *fleet) {
		f.start()
		f.whole("a", "b", "c")
		leader := f.leader()
		channel := leader.channel()
		must(f.t, channel.Confirm(false))
		defer f.isolate(leader)()
		confirm, err := channel.PublishWithDeferredConfirm("", "orders", false, false, amqp.Publishing{Body: []byte("transient")})
		if err != nil || confirm.Wait() {
			f.t.Errorf("a minority has confirmed a message, or did not take it: %v", err)
		}
	})
}
