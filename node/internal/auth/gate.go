// Package auth decides who a client is and what it may do. Every front end
// reaches the broker through its Gate, which also lists the live connections.
//
// A refusal must not reveal whether a user or a vhost exists, and no error or log line may repeat a password or a token.
// When the users change, live connections get their new permissions in the same transaction, or are closed.
package auth

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/node/internal/acl"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/store/wake"
)

const (
	guest = "guest"
	// failedLoginDelay is how long a failed login takes, whatever was wrong with it.
	failedLoginDelay = time.Second
)

// Gate admits clients to one broker.
type Gate struct {
	core      *broker.Broker
	logger    *slog.Logger
	issuer    *Issuer // nil: no tokens
	users     atomic.Pointer[users]
	passwords *passwords
	waiting   *pendingLogins
	// unavailable is set in place of core.
	unavailable func() error

	mutex  sync.Mutex // taken under the store's lock, and never the other way round
	live   map[*broker.Client]*connection
	lastID uint64
}

// Identity is a client that has logged in.
type Identity struct {
	User string
	Role Role

	hash  string // that its password matched; empty if it gave none
	guest bool   // it was let in because there are no users
	token *token // nil unless it came with one
	// manager marks an admin of a site that manages this one. That site has checked the login.
	manager bool
}

// Manager is an admin of a site that manages this one. It may use every vhost.
func Manager(user, site string) *Identity {
	return &Identity{User: user + "@" + site, Role: Admin, manager: true}
}

// New returns a gate with no users, which admits guest from loopback.
func New(core *broker.Broker) *Gate {
	g := &Gate{
		core: core, logger: slog.New(slog.DiscardHandler),
		passwords: newPasswords(), waiting: newPendingLogins(), live: map[*broker.Client]*connection{},
	}
	g.users.Store(&users{})
	return g
}

// Configure gives the gate a log, and an issuer of tokens or nil. It comes before any client.
func (g *Gate) Configure(logger *slog.Logger, issuer *Issuer) {
	if g.logger, g.issuer = logger, issuer; issuer != nil {
		issuer.onWithdrawal(g.closeWithdrawn)
	}
}

// Connect is Login and then Open.
func (g *Gate) Connect(ctx context.Context, a Attempt) (*broker.Client, error) {
	who, err := g.Login(ctx, a)
	if err != nil {
		return nil, err
	}
	return g.Open(who, a)
}

// Login checks credentials. It may wait for seconds, and refuses with ErrCredentials or ErrLimit.
func (g *Gate) Login(ctx context.Context, a Attempt) (*Identity, error) {
	if g.unavailable != nil && a.Protocol != "http" {
		return &Identity{}, nil // Open refuses everyone alike, and the client learns why instead of doubting its password
	}
	answerAt := time.Now().Add(failedLoginDelay)
	who, err := g.identify(ctx, a)
	if err == nil || a.anonymous() {
		return who, err // a browser first asks without credentials, and that guesses nothing
	}
	// The name is left out unless it is a user's: people type their passwords into the wrong field.
	name := "(unknown)"
	if g.users.Load().byName[a.User] != nil {
		name = a.User
	}
	g.logger.Warn("refused a login", "protocol", a.Protocol, "client", a.Remote, "user", name, "reason", err)
	if errors.Is(err, ErrCredentials) {
		// If too many logins are pending, it is answered at once. That does not let anyone guess faster.
		_ = g.waiting.during(ctx, a.source(), func(ctx context.Context) error {
			wake.Sleep(ctx, time.Until(answerAt))
			return nil
		})
	}
	return nil, err
}

var errWrongPassword = Refuse(ErrCredentials, "wrong user name or password")

func (g *Gate) identify(ctx context.Context, a Attempt) (who *Identity, err error) {
	known, certified := g.users.Load(), a.certifiedName()
	switch {
	case g.issuer != nil && looksLikeToken(a.Password):
		err = g.waiting.during(ctx, a.source(), func(ctx context.Context) (err error) {
			if who, err = g.issuer.identify(ctx, a.Password); err != nil && ctx.Err() != nil {
				return errTooManyLogins // the keys that it waited for might have fitted
			}
			return err
		})
		return who, err
	case g.guestOnly(known):
		if !a.anonymous() && (a.User != guest || a.Password != guest) {
			return nil, errWrongPassword
		}
		if err := a.checkGuest(); err != nil {
			return nil, err
		}
		return &Identity{User: guest, Role: Admin, guest: true}, nil
	case certified != "" && a.Password == "" && (a.User == "" || a.User == certified):
		if u := known.byName[certified]; u != nil && (certified != guest || a.checkGuest() == nil) {
			return &Identity{User: certified, Role: u.role}, nil
		}
		return nil, Refuse(ErrCredentials, "the certificate's common name, %q, is not a user here", certified)
	case a.anonymous() && (known.byName[guest] == nil || a.checkGuest() != nil):
		return nil, Refuse(ErrCredentials, "this node needs a user name and password, a token or a certificate")
	case a.anonymous():
		a.User, a.Password = guest, guest
	case a.User == guest:
		if err := a.checkGuest(); err != nil {
			return nil, err
		}
	}
	err = g.waiting.during(ctx, a.source(), func(ctx context.Context) error {
		matched, err := g.passwords.check(ctx, known, a)
		if err == nil {
			who = &Identity{User: a.User, Role: known.byName[a.User].role, hash: matched.hash}
		}
		return err
	})
	return who, err
}

func (g *Gate) guestOnly(known *users) bool { return len(known.byName) == 0 && g.issuer == nil }

// Open admits a client that has logged in to a.Vhost. Closing the client takes it off the list of connections.
func (g *Gate) Open(who *Identity, a Attempt) (*broker.Client, error) {
	if g.unavailable != nil {
		return nil, g.unavailable()
	}
	// Asked first, so that the refusal reads the same whether the vhost exists or not.
	if _, err := g.permit(who, a.Vhost); err != nil {
		return nil, err
	}
	client, err := g.core.Admit(a.Vhost)
	if refused, ok := errors.AsType[*errs.Error](err); ok && refused.Kind == errs.OverLimit {
		return nil, Refuse(ErrLimit, "%v", err)
	} else if err != nil {
		return nil, Refuse(ErrNoVhost, "%v", err)
	}
	g.list(client, who, a)
	// Asked again, now that any later change of the users will find the client.
	if err := g.authorize(client, who, a.Vhost); err != nil {
		client.Close()
		return nil, err
	}
	return client, nil
}

func (g *Gate) authorize(client *broker.Client, who *Identity, vhost string) (err error) {
	client.Authorize(func() (permit acl.Permit) {
		permit, err = g.permit(who, vhost)
		return permit
	})
	return err
}

// PermitOf is what a user who has no connection may do now. One who came with a token gets what the stored grant allows.
func (g *Gate) PermitOf(user, vhost string, grant []byte) acl.Permit {
	if grant != nil {
		return g.issuer.recheck(grant).in(vhost).permit(user, grant)
	}
	permit, _ := g.permit(&Identity{User: user, guest: user == guest && g.guestOnly(g.users.Load())}, vhost)
	return permit
}

// permit is what a client may do now. With an error, it allows nothing.
func (g *Gate) permit(who *Identity, vhost string) (acl.Permit, error) {
	known := g.users.Load()
	permit := acl.Permit{User: who.User, Allows: func(acl.Access, string) bool { return false }}
	switch u := known.byName[who.User]; {
	case who.manager:
		return acl.Permit{User: who.User}, nil
	case who.token != nil:
		if !time.Now().Before(who.token.expires) {
			return permit, errTokenExpired
		}
		if !g.issuer.accepts(who.token.grant) {
			return permit, errTokenWithdrawn
		}
		if scopes := who.token.scopes.in(vhost); len(scopes) > 0 {
			return scopes.permit(who.User, who.token.grant.encode()), nil
		}
	case who.guest && g.guestOnly(known):
		return acl.Permit{User: guest}, nil
	case who.guest:
		return permit, Refuse(ErrCredentials, "this node now has users, so guest can no longer connect")
	case u == nil:
		return permit, Refuse(ErrCredentials, "user '%s' has been removed", who.User)
	case who.hash != "" && u.credentials.find(who.hash) == nil:
		return permit, Refuse(ErrCredentials, "the password of user '%s' has changed", who.User)
	case u.role < who.Role:
		return permit, Refuse(ErrCredentials, "user '%s' no longer has the role %s", who.User, who.Role)
	case u.vhosts[vhost] != nil:
		return u.vhosts[vhost].permit(who.User), nil
	}
	return permit, Refuse(ErrForbidden, "access to vhost '%s' refused for user '%s'", vhost, who.User)
}
