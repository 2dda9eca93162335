package node

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/archive"
	"github.com/ferrymq/ferry/topology"
)

func rosterOf(dir string) (*federation.Roster, error) {
	config, _ := LoadConfig(dir) // the settings only say where the data is
	config.Dir = dir
	return config.folder().Roster()
}

// ReplicaOf says which replica a folder is. It has no name if the folder is a whole site's, or cannot be read.
func ReplicaOf(dir string) topology.Replica {
	if roster, err := rosterOf(dir); err == nil && len(roster.View().Site.Replicas) > 0 {
		return roster.View().Self
	}
	return topology.Replica{}
}

// ReplicaReach is how another replica answers.
type ReplicaReach struct {
	topology.Replica
	Err     error
	HasData bool // it is a member of a Raft group
}

// ReachReplicas greets the other replicas of a folder's site, whether or not its own node runs.
func ReachReplicas(ctx context.Context, dir string) ([]ReplicaReach, error) {
	roster, err := rosterOf(dir)
	if err != nil {
		return nil, err
	}
	view, endpoint := roster.View(), Network{}.orSystem().replicaEndpoint(roster)
	others := slices.DeleteFunc(slices.Clone(view.Site.Replicas), func(r topology.Replica) bool { return r.Name == view.Self.Name })
	reaches := make([]ReplicaReach, len(others))
	var greeting sync.WaitGroup
	for i, other := range others {
		greeting.Go(func() {
			conn, err := endpoint.Dial(ctx, other.Name, federation.ForCheck)
			if reaches[i] = (ReplicaReach{other, err, err == nil && conn.InGroup}); err == nil {
				_ = conn.Close()
			}
		})
	}
	greeting.Wait()
	return reaches, nil
}

// Recover makes the data of a stopped replica the site's, when most replicas are lost for good. At its next start it
// serves alone, and the others copy from it as they come. Whatever was confirmed without this replica is lost.
func Recover(config Config) error {
	if err := config.folder().Recover(); err != nil {
		return fmt.Errorf("recover %s: %w", config.Dir, err)
	}
	return nil
}

// filesToRestore are the keys and settings that a backup may replace. A replica keeps its own, since the
// backup has those of whichever replica led at the time.
func filesToRestore(info BackupInfo, dir string) []string {
	roster, err := rosterOf(dir)
	if err != nil {
		return archive.SiteFiles()
	}
	if view := roster.View(); view.Self.Name != "" && view.Site.Name == info.Site && view.Topology.Network() == info.Network {
		return nil
	}
	return archive.SiteFiles()
}
