package amqp091

import (
	"encoding/binary"
	"errors"
	"strings"

	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp091/wire"
	"github.com/ferrymq/ferry/node/internal/props"
)

func certified(attempt auth.Attempt) bool {
	return attempt.TLS != nil && len(attempt.TLS.VerifiedChains) > 0
}

func mechanisms(attempt auth.Attempt) string {
	if certified(attempt) {
		return "PLAIN AMQPLAIN EXTERNAL"
	}
	return "PLAIN AMQPLAIN"
}

// login adds the client's credentials and name to the attempt, and has the gate check them.
func (c *connection) login(attempt *auth.Attempt, started *wire.ConnectionStartOk) (*auth.Identity, error) {
	attempt.Name, attempt.Properties = text(started.Properties, "connection_name"), props.AppendTable(nil, started.Properties)
	switch started.Mechanism {
	case "PLAIN":
		if parts := strings.SplitN(started.Response, "\x00", 3); len(parts) == 3 {
			attempt.User, attempt.Password = parts[1], parts[2]
		}
	case "AMQPLAIN":
		// A table without its length. A damaged one holds no login, and is refused below.
		sized := binary.BigEndian.AppendUint32(nil, uint32(len(started.Response)))
		table, _, _ := props.ReadTable(append(sized, started.Response...))
		attempt.User, attempt.Password = text(table, "LOGIN"), text(table, "PASSWORD")
	case "EXTERNAL":
	default:
		return nil, wire.Errorf(wire.CommandInvalid, "unknown authentication mechanism '%s'; use one of %s", started.Mechanism, mechanisms(*attempt))
	}
	var who *auth.Identity
	var err error
	switch external := started.Mechanism == "EXTERNAL"; {
	case external && !certified(*attempt):
		err = errors.New("no client certificate was presented")
	case !external && attempt.User+attempt.Password == "":
		err = errors.New("no user name or password was given")
	default:
		who, err = c.gate.Login(c.ctx, *attempt)
	}
	switch {
	case err == nil:
		return who, nil
	case errors.Is(err, auth.ErrLimit):
		// Clients try again after this code, and give up after ACCESS_REFUSED.
		return nil, wire.Errorf(wire.ConnectionForced, "%v", err)
	}
	return nil, wire.Errorf(wire.AccessRefused, "Login was refused using authentication mechanism %s: %v", started.Mechanism, err)
}

func text(table props.Table, name string) string {
	value, _ := table.Get(name)
	text, _ := value.(string)
	return text
}
