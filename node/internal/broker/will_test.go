package broker

import (
	"testing"
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/retained"
	"github.com/ferrymq/ferry/node/internal/session"
	"github.com/ferrymq/ferry/store"
)

// placeValue places a retained message for the key "k" as if it had just come from another site.
func (s *site) placeValue(tx *store.Tx, body string, revision retained.Revision, presence bool) {
	msg := letter(body, "exchange", "amq.topic", "key", "k").Message
	msg.Retain, msg.Presence, msg.Path = true, presence, message.AppendNames(nil, revision.Site, "here")
	r := must(s.broker.Vhosts.Route(tx, DefaultVhost, msg, tx.Now()))
	r.Revision = revision
	r.Enter("amq.topic")
	equal(s.t, "outcome", s.broker.Vhosts.Commit(tx, r), Placed)
}

// device connects a client with a retained will for the key "k", which then says that it is online.
func (s *site) device(delay time.Duration) *Connection {
	say := func(body string) message.Message {
		message := letter(body, "exchange", "amq.topic", "key", "k").Message
		message.Retain = true
		return message
	}
	spec := ConnectSpec{Name: "amq.box", Lifetime: session.Forever, Will: &session.Will{Message: say("offline"), Delay: delay}}
	visit := must(must(s.broker.OpenSessions(session.Forever, nil)).Connect(s.t.Context(), s.connect().client, spec))
	must(visit.Channel.Publish(s.t.Context(), []Publication{{Message: say("online")}}, PublishOptions{}))
	return visit
}

func TestARetainedWillRanksAsOfItsClientsLastContact(t *testing.T) {
	for name, c := range map[string]struct {
		presence bool // the other site's value comes from a client with the same will
		how      Disconnection
		want     string
	}{
		"the client has failed over, and times out here":      {true, Disconnection{Silence: time.Minute, TimedOut: true}, "k=elsewhere"},
		"the client has failed over, and is reset here":       {true, Disconnection{Silence: time.Minute}, "k=elsewhere"},
		"the client was heard here since":                     {true, Disconnection{}, "k=offline"},
		"another client set it while this one was silent":     {false, Disconnection{Silence: time.Minute, TimedOut: true}, "k=elsewhere"},
		"another client set it before this one hung up":       {false, Disconnection{Silence: time.Minute}, "k=offline"},
		"another client set it before this one's last packet": {false, Disconnection{Silence: time.Second, TimedOut: true}, "k=offline"},
	} {
		t.Run(name, func(t *testing.T) {
			withSite(t, func(s *site) {
				visit := s.device(0)
				sleep(30 * time.Second)
				s.broker.store.Update(func(tx *store.Tx) {
					s.placeValue(tx, "elsewhere", retained.Revision{Number: s.broker.Vhosts.WallMillis(), Site: "b"}, c.presence)
				})
				sleep(30 * time.Second)
				visit.Disconnect(c.how)
				s.retains("k", c.want)
			})
		})
	}
}

func TestADelayedWillLosesOnlyToAnotherSitesValue(t *testing.T) {
	for want, set := range map[string]func(*site){
		"k=offline": func(s *site) { s.retain("k", "here") },
		"k=elsewhere": func(s *site) {
			s.broker.store.Update(func(tx *store.Tx) {
				s.placeValue(tx, "elsewhere", retained.Revision{Number: s.broker.Vhosts.WallMillis(), Site: "b"}, false)
			})
		},
	} {
		withSite(t, func(s *site) {
			s.device(time.Minute).Disconnect(Disconnection{})
			sleep(time.Second)
			set(s)
			sleep(time.Minute)
			s.retains("k", want)
		})
	}
}

func TestAWillAtARestartLosesToWhatWasSetMeanwhileWhateverTheClocks(t *testing.T) {
	withSite(t, func(s *site) {
		s.store.Update(func(tx *store.Tx) { s.broker.Vhosts.SetSite(tx, "z") }) // it would win a tie
		s.device(0)
		var online retained.Revision
		for value := range s.client.Retained("amq.topic", "k") {
			online = value.Revision
			equal(t, "marked as set by a client with that will", value.Message.Presence, true)
		}
		s.ok(s.client.Sync(s.t.Context()))
		sleep(time.Hour)
		s.crash()
		s.store.Update(func(tx *store.Tx) { s.broker.Vhosts.SetSite(tx, "z") })
		must(s.broker.OpenSessions(session.Forever, nil))
		s.retains("k", "k=offline")

		// The least that a site which has seen the first value can give, with a clock that is far behind.
		withClockBehind := &site{t: s.t, dir: s.t.TempDir(), options: store.Options{Clock: func() time.Time { return time.Unix(0, 0) }}}
		withClockBehind.start()
		defer withClockBehind.stop()
		withClockBehind.restore("online", online)
		withClockBehind.retain("k", "elsewhere")
		for value := range withClockBehind.client.Retained("amq.topic", "k") {
			s.restore("elsewhere", retained.Revision{Number: value.Revision.Number, Site: "b"})
		}
		s.retains("k", "k=elsewhere")
	})
}

func TestAWillAtARestartBeatsWhatWasSetBeforeTheCrash(t *testing.T) {
	withSite(t, func(s *site) {
		s.device(0)
		sleep(time.Minute)
		s.broker.store.Update(func(tx *store.Tx) {
			s.placeValue(tx, "elsewhere", retained.Revision{Number: s.broker.Vhosts.WallMillis(), Site: "b"}, false)
		})
		s.ok(s.client.Sync(s.t.Context()))
		s.crash()
		must(s.broker.OpenSessions(session.Forever, nil))
		s.retains("k", "k=offline")
	})
}
