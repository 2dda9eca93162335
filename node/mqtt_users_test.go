package node_test

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"
)

func TestMQTTSessionsBelongToTheirUsers(t *testing.T) {
	t.Parallel()
	sum := sha256.Sum256([]byte("saltsecret")) // RabbitMQ's form, which is quick to check
	hash := base64.StdEncoding.EncodeToString(append([]byte("salt"), sum[:]...))
	users := func(aliceReads string) string {
		return sites("shop") + fmt.Sprintf(`user = [
			{ name = "alice", password_hash = %[1]q, configure = "^$", write = "^$", read = %q },
			{ name = "bob", password_hash = %[1]q, configure = "^$", write = "^amq.topic$", read = "^$" },
		]`, hash, aliceReads)
	}
	_, all := start(t, users("^amq.topic$"))
	shop := all[0]
	login := func(user string, wantPresent bool) *device {
		t.Helper()
		d, answer, err := shop.deviceWith(&paho.Connect{
			ClientID: "same", UsernameFlag: true, Username: user, PasswordFlag: true, Password: []byte("secret"),
			Properties: &paho.ConnectProperties{SessionExpiryInterval: new(uint32(3600))},
		})
		check(t, err)
		equal(t, user+"'s session is present", answer.SessionPresent, wantPresent)
		return d
	}
	bob := login("bob", false)
	bob.send(&paho.Publish{Topic: "a", QoS: 1, Retain: true, Payload: []byte("0")})
	alice := login("alice", false).listen("a")
	alice.gets("a=0")
	bob.send(&paho.Publish{Topic: "a", QoS: 1, Payload: []byte("1")})
	alice.gets("a=1")

	refusal, _ := alice.Publish(t.Context(), &paho.Publish{Topic: "a", QoS: 1})
	denial, _ := bob.Subscribe(t.Context(), &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: "a"}}})
	_, stranger, _ := shop.deviceWith(&paho.Connect{ClientID: "same"})
	_, mute, _ := shop.deviceWith(&paho.Connect{
		ClientID: "other", UsernameFlag: true, Username: "alice", PasswordFlag: true, Password: []byte("secret"), WillMessage: &paho.WillMessage{Topic: "a"},
	})
	equal(t, "reasons", fmt.Sprintf("%x %x %x %x", refusal.ReasonCode, denial.Reasons, stranger.ReasonCode, mute.ReasonCode), "87 87 86 87")

	shop.apply(users("^$"), false)
	select {
	case <-alice.Done():
	case <-time.After(patience):
		t.Fatal("alice is still connected")
	}
	bob.send(&paho.Publish{Topic: "a", QoS: 1, Payload: []byte("2")})
	alice = login("alice", true)
	shop.network.until("the message is discarded", func() bool { return shop.queue("amq.mqtt.alice/same").Discarded > 0 })
	equal(t, "messages after losing the permission", len(alice.inbox), 0)
}
