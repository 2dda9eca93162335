package auth

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/backoff"
	"github.com/ferrymq/ferry/store/wake"
)

const (
	// keysName holds where the keys came from, a line end, and the key set.
	keysName    = "access/jwks"
	maxKeys     = 64
	refreshTime = time.Hour
	// retryTime spaces the fetches that tokens ask for, and is the first wait after one has failed.
	retryTime = 10 * time.Second
	// maxKeyWait is how long a login waits for a fetch.
	maxKeyWait = 5 * time.Second
)

// IssuerOptions says whose tokens to accept, and how to read them.
type IssuerOptions struct {
	Issuer, Audience       string
	KeysURL, KeysFile      string // with neither, the issuer's OpenID configuration names the URL
	CAFile                 string
	Algorithms             []string // of Algorithms; empty: all
	ScopePrefix            string
	ScopesClaim, UserClaim string

	Dial   func(ctx context.Context, hostPort string) (net.Conn, error)
	Store  *store.Store
	Logger *slog.Logger
}

// Issuer keeps an outside issuer's public keys. They stay in the store until newer ones come, so logins work offline.
type Issuer struct {
	options    IssuerOptions
	algorithms []jose.SignatureAlgorithm
	client     *http.Client
	wanted     wake.Signal
	stop       context.CancelFunc
	running    sync.WaitGroup

	mutex       sync.Mutex
	keys        []jose.JSONWebKey
	thumbprints []string      // of the keys
	withdrawn   func()        // is called once a key has gone; may be nil
	fault       error         // of the latest fetch
	asked       time.Time     // when a token last caused one
	fetched     chan struct{} // closed when the fetch that is wanted or under way ends; nil between fetches
}

// StartIssuer loads the keys that are at hand, and refreshes them in the background until Close.
func StartIssuer(options IssuerOptions) (*Issuer, error) {
	i := &Issuer{options: options, wanted: wake.NewSignal(), fetched: make(chan struct{})}
	if len(options.Algorithms) == 0 {
		options.Algorithms = Algorithms()
	}
	for _, name := range options.Algorithms {
		i.algorithms = append(i.algorithms, jose.SignatureAlgorithm(name))
	}
	var err error
	if i.client, err = newKeyClient(options); err != nil {
		return nil, err
	}
	i.inStore(func(tx *store.Tx) {
		stored, _ := tx.Get(keysName)
		if text, ours := bytes.CutPrefix(stored, i.source()); ours {
			keys, _, _ := parseKeys(text) // they were parsed before they were stored
			i.setKeys(keys)
		}
	})
	ctx, stop := context.WithCancel(context.Background())
	if options.KeysFile != "" {
		if err := i.refresh(ctx); err != nil && i.keys == nil {
			stop()
			return nil, err
		}
	}
	i.stop = stop
	i.running.Go(func() { i.run(ctx) })
	return i, nil
}

// inStore does nothing at a replica that has no leader, and so no store to keep keys in.
func (i *Issuer) inStore(update func(*store.Tx)) {
	if i.options.Store != nil {
		i.options.Store.Update(update)
	}
}

func (i *Issuer) source() []byte {
	return fmt.Appendf(nil, "%q %q %t\n", i.options.Issuer, i.options.KeysURL, i.options.KeysFile != "")
}

// Close ends the refreshing.
func (i *Issuer) Close() {
	i.stop()
	i.running.Wait()
}

// Health says how many keys there are, and why the latest try at refreshing them failed, if it did.
func (i *Issuer) Health() (keys int, fault error) {
	i.mutex.Lock()
	defer i.mutex.Unlock()
	return len(i.keys), i.fault
}

func (i *Issuer) currentKeys() []jose.JSONWebKey {
	i.mutex.Lock()
	defer i.mutex.Unlock()
	return i.keys
}

// refreshSoon asks for a fetch, unless a token has lately done so, and waits a little for any that is due.
func (i *Issuer) refreshSoon(ctx context.Context) {
	i.mutex.Lock()
	if i.fetched == nil && time.Since(i.asked) >= retryTime {
		i.asked, i.fetched = time.Now(), make(chan struct{})
		i.wanted.Raise()
	}
	fetched := i.fetched
	i.mutex.Unlock()
	if fetched == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, maxKeyWait)
	defer cancel()
	wake.Wait(ctx, fetched)
}

func (i *Issuer) run(ctx context.Context) {
	for pause := retryTime; ctx.Err() == nil; {
		err := i.refresh(ctx)
		i.mutex.Lock()
		first := i.fault == nil
		if i.fault = err; i.fetched != nil {
			close(i.fetched)
			i.fetched = nil
		}
		i.mutex.Unlock()
		wait := refreshTime
		if err == nil {
			pause = retryTime
		} else if wait, pause = pause, (backoff.Policy{Max: refreshTime}).Next(pause); first && ctx.Err() == nil {
			i.options.Logger.Warn("cannot refresh the keys for tokens", "error", err)
		}
		select {
		case <-time.After(wait):
		case <-i.wanted:
		case <-ctx.Done():
		}
	}
}

func (i *Issuer) refresh(ctx context.Context) error {
	text, err := i.fetch(ctx)
	if err != nil {
		return err
	}
	keys, unusable, err := parseKeys(text)
	if len(unusable) > 0 {
		i.options.Logger.Warn("tokens that are signed with some of the issuer's keys will be refused: those keys cannot be read", "kid", unusable)
	}
	if err != nil {
		return fmt.Errorf("read the issuer's keys: %w", err)
	}
	// Stored as parsed, so that a private key that was published by mistake goes no further.
	if text, err = json.Marshal(jose.JSONWebKeySet{Keys: keys}); err != nil {
		return err
	}
	i.inStore(func(tx *store.Tx) {
		value := append(i.source(), text...)
		if stored, _ := tx.Get(keysName); !bytes.Equal(stored, value) {
			tx.Put(keysName, value)
			tx.AfterSync(func(*store.Tx) {}) // asks for the sync
		}
	})
	i.setKeys(keys)
	return nil
}

func (i *Issuer) setKeys(keys []jose.JSONWebKey) {
	var thumbprints []string
	for _, key := range keys {
		thumbprints = append(thumbprints, thumbprint(key))
	}
	i.mutex.Lock()
	before, withdrawn := i.thumbprints, i.withdrawn
	i.keys, i.thumbprints = keys, thumbprints
	i.mutex.Unlock()
	if withdrawn != nil && slices.ContainsFunc(before, func(old string) bool { return !slices.Contains(thumbprints, old) }) {
		withdrawn()
	}
}

func (i *Issuer) onWithdrawal(withdrawn func()) {
	i.mutex.Lock()
	defer i.mutex.Unlock()
	i.withdrawn = withdrawn
}

// parseKeys passes over the keys that it cannot use, as RFC 7517 asks, and returns their ids.
func parseKeys(text []byte) (keys []jose.JSONWebKey, unusable []string, err error) {
	var set struct{ Keys []json.RawMessage }
	if json.Unmarshal(text, &set) != nil {
		return nil, nil, errors.New("they are not a JSON Web Key Set")
	}
	for _, each := range set.Keys {
		var fields map[string]any
		if json.Unmarshal(each, &fields) != nil || fields["use"] == "enc" {
			continue
		}
		// Only the bare key checks a signature, and Go refuses some issuers' certificates, such as those with a negative serial number.
		maps.DeleteFunc(fields, func(name string, _ any) bool { return strings.HasPrefix(name, "x5") })
		bare, _ := json.Marshal(fields) // it was just read from JSON
		var key jose.JSONWebKey
		err := key.UnmarshalJSON(bare)
		if key = key.Public(); err == nil && key.Valid() {
			keys = append(keys, key)
		} else if len(unusable) < maxKeys {
			unusable = append(unusable, fmt.Sprintf("%.64v", fields["kid"]))
		}
	}
	if len(keys) == 0 || len(keys) > maxKeys {
		return nil, unusable, fmt.Errorf("the set must hold 1 to %d public signing keys, and holds %d", maxKeys, len(keys))
	}
	return keys, unusable, nil
}
