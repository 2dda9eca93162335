package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology/match"
)

// slowDisk is the real disk, less its fsyncs, with a gate in front of every write.
type slowDisk struct {
	store.Disk

	mu    sync.Mutex
	gate  chan struct{} // nil while writes pass
	dead  bool
	full  bool
	syncs int

	slowReads bool // in files opened from now on
}

type slowFile struct {
	store.File
	disk *slowDisk
}

func (d *slowDisk) with(fn func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	fn()
}

func (d *slowDisk) hold() { d.with(func() { d.gate = make(chan struct{}) }) }

func (d *slowDisk) release() {
	d.with(func() {
		if d.gate != nil {
			close(d.gate)
			d.gate = nil
		}
	})
}

// step lets the writes of one sync through, however many it takes, and holds the next.
func (d *slowDisk) step() {
	for before, writes := d.syncCount(), 0; d.syncCount() == before && writes < 4; writes++ {
		d.with(func() {
			close(d.gate)
			d.gate = make(chan struct{})
		})
	}
}

func (d *slowDisk) syncCount() (count int) {
	synctest.Wait()
	d.with(func() { count = d.syncs })
	return count
}

func (d *slowDisk) pass(write func() error) error {
	var gate chan struct{}
	var dead bool
	if d.with(func() { gate = d.gate }); gate != nil {
		<-gate
	}
	if d.with(func() { dead = d.dead }); dead {
		return errors.New("the power is off")
	}
	return write()
}

func (d *slowDisk) Open(path string, create bool) (store.File, error) {
	file, err := d.Disk.Open(path, create)
	d.with(func() {
		if d.slowReads {
			file = slowReadingFile{file}
		}
	})
	if strings.HasSuffix(path, ".copy") { // nothing waits for it, and it repeats only what is synced
		return unsyncedFile{file}, err
	}
	return slowFile{file, d}, err
}

func (d *slowDisk) Space(string) (free, total int64, err error) {
	d.with(func() {
		if total = 1 << 40; !d.full {
			free = total
		}
	})
	return free, total, nil
}

func (d *slowDisk) SyncDir(string) error                            { return nil }
func (d *slowDisk) IndexFile(path string) (string, bool)            { return path, false }
func (d *slowDisk) ChangeIndex(_ string, change func() error) error { return d.pass(change) }

type unsyncedFile struct{ store.File }

func (unsyncedFile) Sync() error { return nil }

func (f slowFile) WriteAt(data []byte, at int64) (n int, err error) {
	err = f.disk.pass(func() (err error) {
		n, err = f.File.WriteAt(data, at)
		return err
	})
	return n, err
}

func (f slowFile) Sync() error {
	f.disk.with(func() { f.disk.syncs++ })
	return nil
}

// site is a broker on a real store, in a bubble, with one client of its own.
type site struct {
	*peer
	t       *testing.T
	dir     string
	options store.Options
	disk    *slowDisk
	store   *store.Store
	broker  *Broker
}

func withSite(t *testing.T, test func(s *site)) {
	synctest.Test(t, func(t *testing.T) {
		s := &site{t: t, dir: t.TempDir()}
		s.start()
		defer s.stop()
		test(s)
	})
}

func (s *site) start() {
	s.disk = &slowDisk{Disk: store.OSDisk()}
	s.options.Disk = s.disk
	s.store = must(store.Open(s.dir, s.options))
	s.broker = must(New(s.store, nil))
	s.broker.Vhosts.Resume()
	s.peer = s.connect()
}

func (s *site) stop() {
	s.disk.release()
	s.broker.Close()
	s.ok(s.store.Close())
}

func (s *site) restart() {
	s.stop()
	s.start()
}

// crash loses whatever the disk has been holding back.
func (s *site) crash() {
	synctest.Wait()
	s.disk.with(func() { s.disk.dead = true })
	s.disk.release()
	s.broker.Close()
	_ = s.store.Close() // it reports the dead disk
	s.start()
}

func (s *site) adopt(queues ...routing.QueueSpec) {
	s.broker.store.Update(func(tx *store.Tx) {
		s.broker.Vhosts.Adopt(tx, map[string]*routing.Declared{DefaultVhost: {Queues: queues}})
	})
}

func (s *site) status(queue string) (status vhosts.QueueStatus) {
	synctest.Wait()
	for _, each := range s.broker.Inventory.QueueStatuses() {
		if each.Name == queue {
			status = each
		}
	}
	return status
}

// peer is a client with one session.
type peer struct {
	*Channel
	t *testing.T
}

func (s *site) connect() *peer { return &peer{must(s.broker.Connect(DefaultVhost)).NewChannel(1), s.t} }

func (s *site) confirming() *peer {
	p := s.connect()
	p.ok(p.EnableConfirms())
	return p
}

func (s *site) transactional() *peer {
	p := s.connect()
	p.ok(p.EnableTransactions())
	return p
}

// consumer reads the queue "q", unless spec names another.
func (s *site) consumer(prefetch int, spec ConsumerSpec) *peer {
	p := s.connect()
	if spec.Tag = "c"; spec.Queue == "" {
		spec.Queue = "q"
	}
	p.SetPrefetch(prefetch, false)
	p.ok(p.Consume(spec))
	synctest.Wait()
	return p
}

func (p *peer) ok(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

func (p *peer) refused(err error, text string) {
	p.t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		p.t.Fatalf("got %v, want an error with %q", err, text)
	}
}

// declare makes a durable queue, called "q" unless spec has a name.
func (p *peer) declare(spec routing.QueueSpec) {
	if spec.Durable = true; spec.Name == "" {
		spec.Name = "q"
	}
	must(p.client.DeclareQueue(spec, false))
}

// letter is a persistent message for the queue "q". Pairs of names and values are its headers, or change it.
func letter(body string, pairs ...any) Publication {
	message := message.Message{Key: "q", Persistent: true, Body: []byte(body)}
	var properties props.Properties
	for pair := range slices.Chunk(pairs, 2) {
		switch name, value := pair[0].(string), pair[1]; name {
		case "exchange":
			message.Exchange = value.(string)
		case "key":
			message.Key = value.(string)
		case "persistent":
			message.Persistent = value.(bool)
		case "priority":
			properties.Priority = uint8(value.(int))
		case "id":
			properties.MessageID = value.(string)
		case "expiration":
			properties.Expiration = value.(string)
		default:
			if number, ok := value.(int); ok {
				value = int64(number)
			}
			properties.Headers = properties.Headers.Set(name, value)
		}
	}
	message.Properties = properties.Append(nil)
	return Publication{Message: message}
}

func (p *peer) post(letters ...Publication) {
	p.t.Helper()
	p.ok(p.publish(p.t.Context(), letters))
	synctest.Wait()
}

func (p *peer) send(body string, pairs ...any) {
	p.t.Helper()
	p.post(letter(body, pairs...))
}

func (p *peer) sendEach(bodies string, pairs ...any) {
	p.t.Helper()
	for body := range strings.FieldsSeq(bodies) {
		p.send(body, pairs...)
	}
}

func (p *peer) answer(tag uint64, verdict queue.Verdict) {
	p.t.Helper()
	p.ok(p.Settle(Settlement{Tag: tag, Multiple: tag == 0, Verdict: verdict}))
	synctest.Wait()
}

// events takes all that the broker has to say for now.
func (p *peer) events() (all []Event) {
	for {
		synctest.Wait()
		some := p.client.Take(nil)
		if len(some) == 0 {
			return all
		}
		all = append(all, some...)
	}
}

// hears checks the events. A message is its body, with a star if it is redelivered.
func (p *peer) hears(want string) []Event {
	p.t.Helper()
	events := p.events()
	var words []string
	for _, event := range events {
		word := map[EventKind]string{
			Confirmed: fmt.Sprint("ack:", event.Tag), Refused: fmt.Sprint("nack:", event.Tag),
			Returned: "returned:", Cancelled: "cancelled", Blocked: "blocked", Unblocked: "unblocked",
		}[event.Kind] + string(event.Message.Body)
		if event.Redelivered {
			word += "*"
		}
		words = append(words, word)
	}
	equal(p.t, "events", strings.Join(words, " "), want)
	return events
}

// holds empties a queue, and checks what was in it.
func (s *site) holds(queue, want string) []Event {
	s.t.Helper()
	p := s.connect()
	for must(p.Get(queue, true)) {
	}
	return p.hears(want)
}

func header(event Event, name string) any {
	value, _ := must(props.Decode(props.AppendWithHeaders(nil, event.Message.Properties, event.Headers))).Headers.Get(name)
	return value
}

func selecting(text string) ConsumerSpec {
	return ConsumerSpec{Selector: must(match.ParseSelector(text))}
}

func sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func (p *peer) publish(ctx context.Context, batch []Publication) error {
	_, err := p.Publish(ctx, batch, PublishOptions{})
	return err
}

func (p *peer) transact(ctx context.Context, batch []Publication, options Atomic) (Tally, error) {
	_, err := p.Publish(ctx, batch, PublishOptions{Atomic: &options})
	return TallyOf(batch), err
}
