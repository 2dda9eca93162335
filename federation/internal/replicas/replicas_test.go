package replicas

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/topology"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rig is machines on loopback ports, whatever addresses their topology declares.
type rig struct {
	t       *testing.T
	out     string
	current []byte
	ports   map[string]net.Addr
}

func newRig(t *testing.T, replicas ...string) *rig {
	r := &rig{t: t, out: t.TempDir(), ports: map[string]net.Addr{}}
	r.initialise(replicas...)
	r.current = r.endpoint("shop").Roster.View().Signed
	return r
}

func (r *rig) initialise(replicas ...string) *topology.Topology {
	source := "network = 'n'\nsite.shop = {}\n"
	for _, name := range replicas {
		if len(replicas) == 1 {
			source += fmt.Sprintf("site.hq.address = '%s.invalid:1'\n", name)
		} else {
			source += fmt.Sprintf("site.hq.replicas.%[1]s = '%[1]s.invalid:1'\n", name)
		}
	}
	network, problems := topology.Parse("test", []byte(source))
	if network == nil {
		r.t.Fatal(problems)
	}
	_, err := identity.Init(network, r.out)
	check(r.t, err)
	return network
}

func (r *rig) sign(replicas ...string) []byte {
	network := r.initialise(replicas...)
	operator, err := identity.OpenOperator(filepath.Join(r.out, "operator"))
	check(r.t, err)
	r.current, err = operator.Sign(network, r.current)
	check(r.t, err)
	return r.current
}

func (r *rig) endpoint(folder string) *Endpoint {
	roster, err := NewRoster(filepath.Join(r.out, folder))
	check(r.t, err)
	return &Endpoint{
		Roster:  roster,
		Resolve: func(_ context.Context, address string) ([]net.Addr, error) { return []net.Addr{r.ports[address]}, nil },
		DialTCP: func(_ context.Context, address string) (net.Conn, error) { return net.Dial("tcp", address) },
	}
}

func (r *rig) listen(name string) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(r.t, err)
	r.t.Cleanup(func() { _ = listener.Close() })
	r.ports[name+".invalid:1"] = listener.Addr()
	return listener
}

// serve runs a replica that echoes, after saying whom it takes the caller for.
func (r *rig) serve(name string) *Endpoint {
	e := r.endpoint("hq." + name)
	echo := func(caller string, conn net.Conn) {
		_, _ = io.WriteString(conn, caller)
		_, _ = io.Copy(conn, conn)
		_ = conn.Close()
	}
	go e.Serve(r.t.Context(), r.listen(name), func(c *Conn) { echo(c.Replica+" "+string(c.Purpose), c) }, func(c net.Conn) { echo("site ", c) })
	return e
}

func (r *rig) expect(conn net.Conn, want string) {
	r.t.Helper()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(conn, got); err != nil || string(got) != want {
		r.t.Errorf("got %q and %v, want %q", got, err, want)
	}
}

func (r *rig) refused(from *Endpoint, to, why string) {
	r.t.Helper()
	if _, err := from.Dial(r.t.Context(), to, ForRaft); err == nil || !strings.Contains(err.Error(), why) {
		r.t.Errorf("got %v, want %q", err, why)
	}
}

func TestThePortTellsReplicasFromSites(t *testing.T) {
	r := newRig(t, "a", "b", "c")
	r.serve("a")
	conn, err := r.endpoint("hq.b").Dial(t.Context(), "a", ForClient)
	check(t, err)
	defer conn.Close()
	r.expect(conn, "b client")

	link, err := net.Dial("tcp", r.ports["a.invalid:1"].String())
	check(t, err)
	defer link.Close()
	_, err = link.Write([]byte("\x16hello"))
	check(t, err)
	r.expect(link, "site \x16hello")
}

type countingSocket struct {
	net.Conn
	writes int
}

func (s *countingSocket) Write(data []byte) (int, error) {
	s.writes++
	return s.Conn.Write(data)
}

func TestALargeWriteOfRaftsIsOneWriteToTheSocket(t *testing.T) {
	r := newRig(t, "a", "b", "c")
	r.serve("a")
	from, socket := r.endpoint("hq.b"), &countingSocket{}
	from.DialTCP = func(_ context.Context, address string) (_ net.Conn, err error) {
		socket.Conn, err = net.Dial("tcp", address)
		return socket, err
	}
	conn, err := from.Dial(t.Context(), "a", ForRaft)
	check(t, err)
	defer conn.Close()
	r.expect(conn, "b raft")
	for _, size := range []int{1, maxRecordBytes, maxRecordBytes + 1, 4 * maxRecordBytes, 200_000} {
		text, before, sent := strings.Repeat("0123456", size)[:size], socket.writes, make(chan error)
		go func() {
			_, err := conn.Write([]byte(text))
			sent <- err
		}()
		r.expect(conn, text)
		if check(t, <-sent); socket.writes != before+1 {
			t.Errorf("%d bytes took %d writes", size, socket.writes-before)
		}
	}
}

func TestOnlyListedReplicasGetIn(t *testing.T) {
	r := newRig(t, "a", "b", "c")
	a := r.serve("a")
	shop := r.endpoint("shop")
	shop.Roster.listed = a.Roster.listed
	r.refused(shop, "a", `no replica of "shop"`)
	r.refused(r.endpoint("hq.a"), "a", "own key")
	r.ports["c.invalid:1"] = r.ports["a.invalid:1"]
	r.refused(r.endpoint("hq.b"), "c", "replica a answers")

	r.initialise("a", "b", "d")
	d := r.endpoint("hq.d")
	if r.refused(d, "a", "lists no replica of hq with that key"); d.Roster.View().Number != 0 {
		t.Error("a new replica has left its provisional topology for one that does not list it")
	}
	other := newRig(t, "a", "b", "c")
	other.ports = r.ports
	other.refused(other.endpoint("hq.b"), "a", "another network")
}

func TestAReplicaThatWasAwayLearnsOfItsNewPeers(t *testing.T) {
	r := newRig(t, "a", "b", "c")
	a, c := r.serve("a"), r.endpoint("hq.c")
	signed := r.sign("a", "b", "d")
	d := r.endpoint("hq.d")
	check(t, d.Roster.Learn(signed))
	conn, err := d.Dial(t.Context(), "a", ForRaft)
	check(t, err)
	defer conn.Close()
	r.expect(conn, "d raft")

	// The one that is leaving still votes, across a restart too, until Raft has removed it.
	restarted := r.endpoint("hq.a").Roster
	if check(t, restarted.Restore(a.Roster.Encode())); restarted.peer("c").Key == nil || !slices.Equal(restarted.View().Members, []string{"a", "b", "d"}) {
		t.Errorf("a restart leaves %+v", restarted.View().Members)
	}
	leaving, err := c.Dial(t.Context(), "a", ForRaft)
	check(t, err)
	defer leaving.Close()
	if r.expect(leaving, "c raft"); c.Roster.View().Listed {
		t.Error("c does not know that it has been removed")
	}
	a.Roster.Settle()
	a.Review()
	if _, err := leaving.Read(make([]byte, 1)); err == nil {
		t.Error("the removed replica keeps its connection")
	}
	r.refused(c, "a", "lists no replica")
}

func TestASingleMachineOverhearsThatItHasReplicas(t *testing.T) {
	r := newRig(t, "a")
	single, signed := r.endpoint("hq"), r.sign("a", "b", "c")
	port := Overhear(r.listen("a"), func() *Endpoint { return single })
	heard := make(chan error)
	go func() {
		conn, err := port.Accept()
		if err == nil {
			_, err = conn.Read(make([]byte, 1))
		}
		heard <- err
	}()
	b := r.endpoint("hq.b")
	check(t, b.Roster.Learn(signed))
	conn, err := b.Dial(t.Context(), "a", ForCheck)
	check(t, err)
	defer conn.Close()
	if err := <-heard; err != io.EOF || single.Roster.View().Self.Name != "a" {
		t.Errorf("the transport read %v, and the machine is %+v", err, single.Roster.View().Self)
	}
}

func TestAStolenReplicaCannotKeepItsReplacementOut(t *testing.T) {
	r, now := newRig(t, "a", "b", "c"), time.Now()
	operator, err := identity.OpenOperator(filepath.Join(r.out, "operator"))
	check(t, err)
	request := func(name string) *identity.Request {
		token, err := operator.Invite(name, now, now.Add(time.Hour), true)
		check(t, err)
		applicant, err := identity.NewApplicant(token, t.TempDir())
		check(t, err)
		guest, err := applicant.Guest()
		check(t, err)
		return identity.RequestIn(guest.Certificate().Leaf)
	}
	roster := r.endpoint("hq.a").Roster
	admit := func(member *identity.Site, asked *identity.Request, at time.Time) {
		a, err := member.Admit(asked, at)
		check(t, err)
		roster.LearnAdmissions([][]byte{a.Bytes()})
	}
	stolen, seen := r.endpoint("hq.c").Roster.site, request("hq.b")
	for i := range maxAdmissions {
		admit(stolen, seen, now.Add(time.Duration(i)*time.Second))
	}
	replacement := request("hq.c")
	if admit(roster.site, replacement, now); roster.name(stolen.Key()) != "" || roster.name(replacement.Key) != "c" {
		t.Error("the stolen key is still replica c")
	}
}

func FuzzReadFrame(f *testing.F) {
	var frame bytes.Buffer
	_ = writeFrame(&frame, hello{Purpose: ForRaft})
	f.Add(frame.Bytes())
	f.Add([]byte{255, 255, 255, 255})
	f.Fuzz(func(t *testing.T, data []byte) {
		from := bytes.NewReader(data)
		if _ = readFrame(from, maxHelloBytes, new(hello)); len(data)-from.Len() > maxHelloBytes+4 {
			t.Error("it read past the limit")
		}
	})
}
