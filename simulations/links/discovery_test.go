package links

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/simulations/internal/pipe"
	"github.com/ferrymq/ferry/simulations/internal/wan"
)

func (f *fleet) tokenFor(name string) *federation.Token {
	f.Helper()
	operator, err := federation.OpenOperator(filepath.Join(f.dir, "operator"))
	f.must(err)
	token, err := operator.Invite(name, time.Hour, false)
	f.must(err)
	return token
}

// setAside takes sites out of the fleet, so that start leaves them alone.
func (f *fleet) setAside(but ...string) (others map[string]*site) {
	others, f.sites = f.sites, map[string]*site{}
	for _, name := range but {
		f.sites[name] = others[name]
		delete(others, name)
	}
	return others
}

// useToken has the site's machine admitted, by way of one member or of any.
func (s *site) useToken(ctx context.Context, token *federation.Token, via ...string) error {
	s.clients = pipe.Listen()
	_, err := node.Join(ctx, node.JoinConfig{Token: token, Dir: s.config.Dir, Via: via, Wait: 5 * time.Minute, Network: s.config.Network})
	return err
}

// clientAddresses reads a site's directory as a client would.
func (f *fleet) clientAddresses(at string) map[string]string {
	f.Helper()
	answer, _, err := f.channel(at).Get("amq.sites", true)
	f.must(err)
	var directory struct {
		Sites []struct {
			Name      string
			Addresses []string
		}
	}
	f.must(json.Unmarshal(answer.Body, &directory))
	addresses := map[string]string{}
	for _, site := range directory.Sites {
		addresses[site.Name] = site.Addresses[0]
	}
	return addresses
}

func TestAFleetJoinsAtOnceAndEveryDirectoryConverges(t *testing.T) {
	t.Parallel()
	size := 12
	if os.Getenv("FERRY_SOAK") != "" {
		size = 300
	}
	// No shop has a link to both hubs, so most of what each learns has come by gossip.
	source := fmt.Sprintf(`network = "test"
site = { east.address = "east.example:7400", west.address = "west.example:7400", "east-{001..%03d}" = {}, "west-{001..%03[1]d}" = {} }
link = [{ between = ["east", ["west", "east-*"]] }, { between = ["west", "west-*"] }]`, size/2)
	simulateSome(t, source, []string{"east", "west"}, func(f *fleet) {
		shops, tokens := f.setAside("east", "west"), map[string]*federation.Token{}
		f.start()
		for name, s := range shops {
			f.sites[name], tokens[name] = s, f.tokenFor(name)
			s.config.ClientAddresses, s.config.Disk = []string{"amqp://" + name + ".example:5672"}, s.disk.Mount()
		}
		var joining sync.WaitGroup
		began := time.Now()
		for name, s := range shops {
			joining.Go(func() {
				err := s.useToken(f.Context(), tokens[name])
				if err == nil {
					s.clients = pipe.Listen()
					s.Node, err = node.Start(s.config)
				}
				if err != nil {
					f.Errorf("%s: %v", name, err)
				}
			})
		}
		if joining.Wait(); f.Failed() {
			return
		}
		joined := time.Since(began)
		// This is well short of the two minutes after which sites would repair a lost rumour.
		for name, s := range f.sites {
			for len(s.Admissions()) < size || len(f.clientAddresses(name)) < size {
				if time.Sleep(time.Second); time.Since(began) > joined+30*time.Second {
					f.Fatalf("%s has %d admissions and %d sites' addresses, of %d", name, len(s.Admissions()), len(f.clientAddresses(name)), size)
				}
			}
		}
		f.Logf("%d sites had joined after %s, and every directory was whole after %s", size, joined, time.Since(began))
		for at := range f.sites {
			known := f.clientAddresses(at)
			for name, s := range shops {
				if known[name] != s.config.ClientAddresses[0] {
					f.Fatalf("%s has %s at %q", at, name, known[name])
				}
			}
		}
	})
}

func TestBothUsesOfATokenReachEverySiteAndStayOnDisk(t *testing.T) {
	t.Parallel()
	const source = `network = "test"
site = { east.address = "east.example:7400", west.address = "west.example:7400", till = {}, ship = {}, shop = {}, spare = {} }
link = [{ between = ["east", ["west", "till", "shop", "spare"]] }, { between = ["west", "ship"], metered = true }]`
	members := []string{"east", "west", "till", "ship"}
	simulateSome(t, source, members, func(f *fleet) {
		machines, token := f.setAside(members...), f.tokenFor("shop")
		f.start()
		time.Sleep(5 * time.Minute)
		mend := f.wan.Add(wan.Rule{Change: cut, Applies: func(from, to string) bool { return from+to == "eastwest" || from+to == "westeast" }})
		time.Sleep(time.Minute)
		f.must(machines["shop"].useToken(f.Context(), token, "east.example:7400"))
		f.must(machines["spare"].useToken(f.Context(), token, "west.example:7400"))
		time.Sleep(5 * time.Minute)
		mend()
		for _, name := range members {
			f.within(20*time.Second, name+" has both admissions", func() bool { return len(f.sites[name].Admissions()) == 2 })
		}
		time.Sleep(time.Second)
		f.sites["till"].crash()
		f.around("till", cut)
		if f.start(); len(f.sites["till"].Admissions()) != 2 {
			f.Error("a restart lost an admission")
		}
		for name, machine := range machines {
			f.sites[name] = machine // to be closed
		}
	})
}
