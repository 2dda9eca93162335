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

// OperatorAuth lets whoever holds the network's key through to some routes, whatever
// the users are. Without it, a topology with no admin could never be replaced.
type OperatorAuth struct {
	check   func(challenge string, proof []byte) bool
	salt    string
	created time.Time
}

// NewOperatorAuth takes the function that checks the operator's signature.
func NewOperatorAuth(check func(challenge string, proof []byte) bool) *OperatorAuth {
	return &OperatorAuth{check: check, salt: rand.Text(), created: time.Now()}
}

func (o *OperatorAuth) challenge() string {
	return fmt.Sprintf("%s.%d", o.salt, time.Since(o.created)/challengeTime)
}

func (o *OperatorAuth) admits(r *http.Request) bool {
	text, ok := strings.CutPrefix(r.Header.Get("Authorization"), operatorScheme)
	proof, err := base64.RawURLEncoding.DecodeString(text)
	return ok && err == nil && o.check(o.challenge(), proof)
}

// Allow returns a route that the operator may use too. Its handler then has no Caller. A nil OperatorAuth changes nothing.
func (o *OperatorAuth) Allow(route Route) Route {
	route.operator = o
	return route
}
