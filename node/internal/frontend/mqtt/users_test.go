package mqtt

import (
	"crypto/sha256"
	"encoding/base64"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// setUsers takes each user's pattern for writing. All may read, and have one password.
func (s *site) setUsers(writes map[string]string) {
	sum := sha256.Sum256([]byte("saltsecret"))
	s.users = nil
	for name, write := range writes {
		s.users = append(s.users, topology.User{
			Name: name, PasswordHashes: []string{base64.StdEncoding.EncodeToString(append([]byte("salt"), sum[:]...))},
			Permissions: []topology.Permission{{Vhost: "/", Write: write, Read: ".*"}},
		})
	}
	s.applyUsers()
}

func (s *site) applyUsers() {
	s.store.Update(func(tx *store.Tx) {
		equal(s.t, "the users' fault", s.gate.SetUsers(tx, s.users), nil)
	})
}

func as(user string) connectOption {
	return func(c *packets.Connect) {
		c.UsernameFlag, c.Username, c.PasswordFlag, c.Password = true, user, true, []byte("secret")
	}
}

func TestADelayedWillNeedsItsPermissionWhenItIsDue(t *testing.T) {
	for _, restarts := range []bool{false, true} {
		inBubble(t, func(s *site) {
			s.connect("guest", lasting(hour), will("w/guest", 60)).hangUp()
			s.setUsers(map[string]string{"kept": ".*", "removed": ".*", "narrowed": ".*"})
			for _, user := range []string{"kept", "removed", "narrowed"} {
				s.connect("c", as(user), lasting(hour), will("w/"+user, 60)).hangUp()
			}
			if s.setUsers(map[string]string{"kept": ".*", "narrowed": "^other$"}); restarts {
				s.stop()
				s.start()
			}
			watcher := s.connect("watcher", as("kept")).subscribe("w/#", 0)
			pass(2 * time.Minute)
			watcher.hears("w/kept=gone")
		})
	}
}
