package httpapi

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"time"
)

const (
	operatorScheme = "Operator "
	// challengeTime is how long a proof is good for, at most. It needs no clock to be right.
	challengeTime = 5 * time.Minute
)

// OperatorDoor lets whoever holds the network's key through to some routes, whatever
// the users are. Without it, a topology with no admin could never be replaced.
type OperatorDoor struct {
	check  func(challenge string, proof []byte) bool
	salt   string
	opened time.Time
}

// NewOperatorDoor takes the function that checks the operator's signature.
func NewOperatorDoor(check func(challenge string, proof []byte) bool) *OperatorDoor {
	return &OperatorDoor{check: check, salt: rand.Text(), opened: time.Now()}
}

func (d *OperatorDoor) challenge() string {
	return fmt.Sprintf("%s.%d", d.salt, time.Since(d.opened)/challengeTime)
}

func (d *OperatorDoor) admits(r *http.Request) bool {
	text, ok := strings.CutPrefix(r.Header.Get("Authorization"), operatorScheme)
	proof, err := base64.RawURLEncoding.DecodeString(text)
	return ok && err == nil && d.check(d.challenge(), proof)
}

// Open returns a route that the operator may use too. Its handler then has no Caller. A nil door changes nothing.
func (d *OperatorDoor) Open(route Route) Route {
	route.door = d
	return route
}
