package mqtt

import (
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/store"
)

func (s *site) limit(node quota.Limits) {
	s.store.Update(func(tx *store.Tx) {
		s.core.SetLimits(tx, node, func(string) quota.Limits { return quota.Limits{} })
	})
}

func TestALimitOnConsumersRefusesNewOnesAndCostsNoSessionItsSubscriptions(t *testing.T) {
	withSite(t, func(s *site) {
		s.connect("member", lasting(hour)).subscribe("$share/g/a", 1).hangUp()
		s.connect("lone", lasting(hour)).subscribe("b", 1).hangUp()
		s.connect("first").subscribe("c", 0)
		s.limit(quota.Limits{quota.Consumers: 1})

		s.attempt("member", lasting(hour)).hears("connack 97, closed")
		s.connect("second").subscribeWith(packets.SubOptions{Topic: "c"}, 0).hears("suback 97")
		s.connect("pub").publish("a=1", 1).publish("b=2", 1).heard()
		s.attempt("lone", lasting(hour)).hears("connack present, b=2 q1#1")
		s.limit(quota.Limits{})
		s.attempt("member", lasting(hour)).hears("connack present, a=1 q1#32769")
	})
}
