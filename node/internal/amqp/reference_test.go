package amqp

import (
	"testing"

	rabbit "github.com/rabbitmq/amqp091-go"
)

// These tests hold corners of RabbitMQ's behaviour that the differential test in simulations/interop brought to light.

func TestReturnHidesBCC(t *testing.T) {
	u := startSite(t).connect()
	returns := u.NotifyReturn(make(chan rabbit.Return, 1))
	check(t, u.Publish("", "absent", true, false, rabbit.Publishing{Headers: rabbit.Table{"BCC": []any{"secret"}, "kept": "yes"}}))
	headers := receive(t, returns).Headers
	equal(t, "BCC", headers["BCC"], nil)
	equal(t, "other header", headers["kept"], "yes")
}
