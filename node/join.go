package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/topology"
)

// JoinConfig says how a new machine joins a network.
type JoinConfig struct {
	Token *federation.Token
	Dir   string   // becomes the site's folder
	Via   []string // members' link addresses, in place of those in the token
	// Wait is how long to look for a member that answers; zero is for ever. OnFailure, unless nil, hears of each vain attempt.
	Wait      time.Duration
	OnFailure func(err error)
	Network   Network
}

// Joined describes a machine that has been admitted.
type Joined struct {
	Site    string `json:"site"`
	Replica string `json:"replica,omitempty"`
	Dir     string `json:"dir"`
	Key     string `json:"key"`         // the fingerprint of its key
	Member  string `json:"admitted_by"` // a site
}

// Join makes a key in a folder, has a member admit it, and leaves the folder ready for Start. If it is
// interrupted, call it again with the same folder. A member's refusal is a *federation.RefusalError.
func Join(ctx context.Context, config JoinConfig) (Joined, error) {
	network := config.Network.orSystem()
	socket, err := network.ListenPacket(":0")
	if err != nil {
		return Joined{}, fmt.Errorf("open a UDP socket: %w", err)
	}
	defer socket.Close()
	admitted, err := federation.Accept(ctx, federation.AcceptConfig{
		Token: config.Token, Dir: config.Dir, Addresses: config.Via, Wait: config.Wait, OnFailure: config.OnFailure,
		Conn: socket, Resolve: network.Resolve, DialTCP: network.DialLink,
	})
	if err != nil {
		return Joined{}, err
	}
	joined := Joined{Site: config.Token.Site(), Replica: config.Token.Replica(), Dir: config.Dir, Key: admitted.Key, Member: admitted.Member}
	if err := writeSettings(joined.folderIn(admitted.Topology, network)); !errors.Is(err, fs.ErrExist) {
		return joined, err
	}
	return joined, nil
}

// folderIn chooses client ports. If all sites share this machine, it starts from those that Init would
// have dealt out, and passes over any in use, since it cannot see the other sites' folders.
func (j Joined) folderIn(t *topology.Topology, network Network) SiteFolder {
	ports := newPortPlan(t, nil)
	folder := SiteFolder{Site: j.Site, Dir: j.Dir}
	for _, each := range siteFolders(t, "", nil) {
		if folder.AMQP, folder.MQTT, folder.HTTP = ports.next(); each.Site == j.Site && each.Replica == j.Replica {
			break
		}
	}
	busy := func(address string) bool { return !canListen(network.Listen, address) }
	for tries := 0; ports.oneMachine && tries < 64 && slices.ContainsFunc([]string{folder.AMQP, folder.MQTT, folder.HTTP}, busy); tries++ {
		folder.AMQP, folder.MQTT, folder.HTTP = ports.next()
	}
	return folder
}

func canListen(listen func(string) (net.Listener, error), address string) bool {
	listener, err := listen(address)
	return err == nil && listener.Close() == nil
}
