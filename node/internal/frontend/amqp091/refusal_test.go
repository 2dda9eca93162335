package amqp091

import (
	"testing"
	"testing/synctest"
	"time"

	rabbit "github.com/rabbitmq/amqp091-go"
)

func TestOnlyTheGoClientsRefusalsAreHeldBack(t *testing.T) {
	for _, c := range []struct {
		properties rabbit.Table
		want       time.Duration
	}{
		{rabbit.NewConnectionProperties(), refusalPause},
		{rabbit.Table{"connection_name": "till"}, refusalPause},
		{rabbit.Table{"product": "Pika Python Client Library"}, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			listener := newPipes()
			startSiteOn(t, listener)
			conn := must(rabbit.Open(listener.dial(t, "127.0.0.1").conn, rabbit.Config{
				SASL: []rabbit.Authentication{&rabbit.PlainAuth{Username: "guest", Password: "guest"}}, Vhost: "/", Properties: c.properties,
			}))
			defer conn.Close()
			u, began := user{must(conn.Channel()), t, conn}, time.Now()
			must(u.QueueDeclare("", false, false, true, false, nil))
			if _, err := u.inspect("missing"); err == nil || time.Since(began) != c.want {
				t.Errorf("%v: got %v after %v, want a refusal after %v", c.properties, err, time.Since(began), c.want)
			}
		})
	}
}
