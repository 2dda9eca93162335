package node_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	rabbit "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/node"
)

// post is a request that an endpoint got.
type post struct {
	*http.Request
	body string
	at   time.Time
}

type endpoint struct {
	*httptest.Server
	mu    sync.Mutex
	posts []post
}

func newEndpoint(t *testing.T, answer func(http.ResponseWriter, post)) *endpoint {
	e := &endpoint{}
	e.Server = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		got := post{r, string(body), time.Now()}
		e.mu.Lock()
		e.posts = append(e.posts, got)
		e.mu.Unlock()
		answer(w, got)
	}))
	t.Cleanup(e.Close)
	return e
}

func (e *endpoint) got() []post {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.posts)
}

func (e *endpoint) bodies() (bodies []string) {
	for _, each := range e.got() {
		bodies = append(bodies, each.body)
	}
	return bodies
}

func secretFile(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "secret")
	check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func (e *endpoint) authority(t *testing.T) string {
	return secretFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: e.Certificate().Raw})))
}

// startWebhook has site a post what is published to amq.topic at site b.
func startWebhook(t *testing.T, path, options string, answer func(http.ResponseWriter, post)) (e *endpoint, a, b *site) {
	e = newEndpoint(t, answer)
	_, all := start(t, sites("a", "b")+fmt.Sprintf("[[shovel]]\nname = 'out'\nfrom = { site = 'b', exchange = 'amq.topic' }\nto = { site = 'a', uri = '%s', ca_file = '%s'%s }\n",
		e.URL+path, e.authority(t), options))
	return e, all[0], all[1]
}

func (e *endpoint) await(s *site, body string) {
	s.t.Helper()
	s.network.until(body+" is posted", func() bool { return slices.Contains(e.bodies(), body) })
}

func (s *site) parkedReasons() (reasons string) {
	listed, _ := s.Parked(node.ParkedFilter{}, 10)
	for _, each := range listed {
		reasons += each.Reason + "\n"
	}
	return reasons
}

func TestAWebhookGetsTheBodyHeadersTokenAndSignature(t *testing.T) {
	t.Parallel()
	key := []byte(strings.Repeat("k", 32))
	options := fmt.Sprintf(", headers = { X-Tenant = 'north' }, token_file = '%s', signing_key_file = '%s'",
		secretFile(t, "t0ken\n"), secretFile(t, "whsec_"+base64.StdEncoding.EncodeToString(key)))
	e, a, b := startWebhook(t, "/in/{key}?v=1", options, func(http.ResponseWriter, post) {})
	b.connect().publishWith("amq.topic", "a/b c?\r\n", rabbit.Table{"X-Tenant": "south", "Cookie": "c"}, `{"t": 1}`)
	e.await(a, `{"t": 1}`)
	got := e.got()[0]
	equal(t, "request", got.Method+" "+got.RequestURI, "POST /in/a%2Fb%20c%3F%0D%0A?v=1")
	id, mac := got.Header.Get("Idempotency-Key"), hmac.New(sha256.New, key)
	mac.Write([]byte(id + "." + got.Header.Get("Webhook-Timestamp") + "." + got.body))
	for name, want := range map[string]string{
		"Authorization": "Bearer t0ken", "X-Tenant": "north", "Cookie": "", "Content-Type": "application/json", "Ferry-Origin": "b", "Ferry-Key": "a%2Fb%20c%3F%0D%0A",
		"Webhook-Id": id, "Webhook-Signature": "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil)),
	} {
		equal(t, name, got.Header.Get(name), want)
	}
}

func TestAWebhookHoldsMessagesUnderOneIDWhileTheEndpointIsAtFault(t *testing.T) {
	t.Parallel()
	var status atomic.Int64
	status.Store(http.StatusUnauthorized)
	e, a, b := startWebhook(t, "/in", ", timeout = '1s'", func(w http.ResponseWriter, p post) {
		w.Header().Set("Location", "/elsewhere")
		if code := int(status.Load()); code != 0 {
			w.WriteHeader(code)
		} else {
			<-p.Context().Done()
		}
	})
	b.connect().publish("amq.topic", "k", "same", "same", "last")
	for i, code := range []int64{401, 403, 404, 307, 408, 429, 500, 0} {
		if status.Store(code); i%3 == 2 {
			a.restart()
		}
		a.awaitProblem("outside-down", strings.Replace(fmt.Sprint("answered ", code), "answered 0", "did not answer within 1s", 1))
	}
	status.Store(http.StatusAccepted)
	e.await(a, "last")
	a.awaitOutside()
	var ids []string
	for _, each := range e.got() {
		equal(t, "path", each.URL.Path, "/in")
		ids = append(ids, each.Header.Get("Idempotency-Key"))
	}
	equal(t, "ids", len(slices.Compact(ids)), 3)
	a.awaitParked(0)
}

func TestAWebhookKeepsEachKeyInOrderAndLetsOthersPass(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	e, a, b := startWebhook(t, "/", "", func(w http.ResponseWriter, p post) {
		if p.body == "slow 1" {
			select {
			case <-release:
			case <-p.Context().Done():
			}
		}
	})
	here := b.connect()
	here.publish("amq.topic", "slow", "slow 1", "slow 2")
	e.await(a, "slow 1")
	here.publish("amq.topic", "fast", numbered(300)...)
	e.await(a, numbered(300)[299])
	close(release)
	e.await(a, "slow 2")
	equal(t, "posts", e.bodies(), slices.Concat([]string{"slow 1"}, numbered(300), []string{"slow 2"}))
}

func TestRetryAfterHoldsBackEveryKey(t *testing.T) {
	t.Parallel()
	var asked atomic.Bool
	e, a, b := startWebhook(t, "/", "", func(w http.ResponseWriter, _ post) {
		if !asked.Swap(true) {
			w.Header().Set("Retry-After", "2")
			w.WriteHeader(http.StatusTooManyRequests)
		}
	})
	here := b.connect()
	here.publish("amq.topic", "one", "first")
	a.awaitProblem("outside-down", "a wait of 2s")
	here.publish("amq.topic", "other", "second")
	a.network.until("both are posted", func() bool { return len(e.got()) == 3 })
	if posts := e.got(); posts[1].at.Sub(posts[0].at) < 2*time.Second {
		t.Errorf("%q came after %v", posts[1].body, posts[1].at.Sub(posts[0].at))
	}
}

func TestAWebhookParksOnlyTheMessageAtFaultInABatch(t *testing.T) {
	t.Parallel()
	token, taken, sizes := secretFile(t, "old"), make(chan string, 100), make(chan int, 100)
	_, a, b := startWebhook(t, "/", fmt.Sprintf(", batch = 8, concurrency = 1, token_header = 'X-Key', token_file = '%s'", token), func(w http.ResponseWriter, p post) {
		var items []struct {
			Body  json.RawMessage
			Bytes []byte `json:"body_base64"`
		}
		switch {
		case p.Header.Get("X-Key") != "s3cret":
			w.WriteHeader(http.StatusForbidden)
		case json.Unmarshal([]byte(p.body), &items) != nil || strings.Contains(p.body, `"bad"`):
			http.Error(w, "not for s3cret", http.StatusUnprocessableEntity)
		default:
			sizes <- len(items)
			for _, item := range items {
				taken <- string(item.Body) + string(item.Bytes)
			}
		}
	})
	good := append(numbered(20), `{"n": 9007199254740993}`, "no JSON")
	b.connect().publish("amq.topic", "k", slices.Insert(slices.Clone(good), 11, `"bad"`)...)
	a.awaitProblem("outside-down", "403")
	a.network.until("all are held", func() bool { return a.queue(outStandIn).Unacked == len(good)+1 })
	check(t, os.WriteFile(token, []byte("s3cret"), 0o600))
	for _, want := range good {
		equal(t, "body", next(t, taken), want)
	}
	a.awaitParked(1)
	a.awaitEmpty(outStandIn)
	if len(sizes) > 10 {
		t.Errorf("it took %d requests", len(sizes))
	}
	if reasons := a.parkedReasons(); !strings.Contains(reasons, "422 Unprocessable Entity: not for [token]") {
		t.Errorf("parked for %s", reasons)
	}
}

func TestAReplayPostsARefusedOutputWithoutTransformingItAgain(t *testing.T) {
	t.Parallel()
	var refused atomic.Bool
	e := newEndpoint(t, func(w http.ResponseWriter, _ post) {
		if !refused.Swap(true) {
			w.WriteHeader(http.StatusBadRequest)
		}
	})
	_, all := start(t, sites("a")+fmt.Sprintf("[[shovel]]\nfrom = { site = 'a', exchange = 'amq.topic' }\nto = { site = 'a', uri = '%s', ca_file = '%s' }\njq = '. + 1'\n", e.URL, e.authority(t)))
	a := all[0]
	a.connect().publish("amq.topic", "k", "1", "10")
	e.await(a, "11")
	a.awaitParked(1)
	_, err := a.ReplayParked(t.Context(), node.ParkedFilter{})
	check(t, err)
	a.network.until("it is posted again", func() bool { return len(e.got()) == 3 })
	equal(t, "posts", e.bodies(), []string{"2", "11", "2"})
}
