package stomp

import (
	"crypto/sha256"
	"encoding/base64"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

func TestATenantCannotLearnWhichOtherVhostsExist(t *testing.T) {
	s := start(t)
	sum := sha256.Sum256([]byte("saltsecret"))
	tenant := topology.User{
		Name: "ann", PasswordHashes: []string{base64.StdEncoding.EncodeToString(append([]byte("salt"), sum[:]...))}, Permissions: []topology.Permission{{Vhost: "red"}},
	}
	ofDefault := topology.User{Name: "bob", PasswordHashes: tenant.PasswordHashes, Permissions: []topology.Permission{{Vhost: "/"}}}
	s.core.Vhosts.AddVhost("red")
	s.core.Vhosts.AddVhost("blue")
	s.store.Update(func(tx *store.Tx) { equal(t, s.gate.SetUsers(tx, []topology.User{tenant, ofDefault}), nil) })
	refusal := func(host string) string {
		p := s.dial()
		p.send("CONNECT|login:ann|passcode:secret|host:" + host)
		return strings.ReplaceAll(p.expect("ERROR")["BODY"], host, "HOST")
	}
	equal(t, refusal("pink"), refusal("blue"))
	s.connect("login:ann", "passcode:secret", "host:red")
	for _, host := range []string{"pink", "blue"} {
		s.connect("login:bob", "passcode:secret", "host:"+host)
	}
}
