package identity

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ferrymq/ferry/topology"
)

// Init makes out/operator and a folder for each site that has no key yet, and
// returns the names of the folders that it made. A replicated site has one for each replica.
// If some sites are named, the others get no key.
//
// Site folders are written under operator/pending, one rename commits their
// keys, and only then do they move into place. So a run that was interrupted
// anywhere is finished by the next.
func Init(t *topology.Topology, out string, only ...string) ([]string, error) {
	sites := slices.DeleteFunc(t.Sites(), func(site topology.Site) bool { return len(only) > 0 && !slices.Contains(only, site.Name) })
	dir, fresh := filepath.Join(out, operatorFolder), vacant(out)
	var err error
	if vacant(dir) {
		err = found(t, sites, out)
	} else {
		err = extend(t, sites, out)
	}
	if err != nil {
		return nil, err
	}
	// NET may be the folder of the topology itself, so it is ignored as a whole only if it holds nothing else.
	if fresh {
		err = ignoreInGit(out)
	}
	if err = errors.Join(err, ignoreInGit(dir)); err != nil {
		return nil, err
	}
	return deliver(t, out)
}

// found makes a new network, whose folders hold version 1.
func found(t *topology.Topology, sites []topology.Site, out string) error {
	public, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	o := &Operator{key: key, lineage: lineage{Operator: public}, roster: roster{Format: rosterFormat, Network: t.Network(), Sites: map[string]ed25519.PublicKey{}}}
	o.note.Time = time.Now().UTC().Truncate(time.Second)
	keys, err := o.enrol(sites, out)
	if err != nil {
		return err
	}
	encoded, err := encodeKey(key)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(out, 0o755); err != nil {
		return err
	}
	staging := filepath.Join(out, ".operator-unfinished")
	if err := os.RemoveAll(staging); err != nil {
		return err
	}
	if err := writeFiles(staging, map[string][]byte{operatorKeyFile: encoded, ignoreFile: []byte(ignoreAll)}); err != nil {
		return err
	}
	if err := o.stage(t, staging, keys, 1); err != nil {
		return err
	}
	if err := moveFolder(staging, filepath.Join(out, operatorFolder)); err != nil {
		return err
	}
	return syncFolder(out)
}

// extend adds sites to a network. Their folders hold a provisional topology,
// because only a running node knows which version comes next.
func extend(t *topology.Topology, sites []topology.Site, out string) error {
	dir := filepath.Join(out, operatorFolder)
	o, err := OpenOperator(dir)
	if err != nil {
		return err
	}
	if o.roster.Network != t.Network() {
		return fmt.Errorf("%s holds the network %q, not %q; choose another --out folder", out, o.roster.Network, t.Network())
	}
	keys, err := o.enrol(sites, out)
	if err != nil || len(keys) == 0 {
		return err
	}
	return o.stage(t, dir, keys, 0)
}

// enrol makes a key for each site that the roster lacks, in memory only.
func (o *Operator) enrol(sites []topology.Site, out string) (map[machine]ed25519.PrivateKey, error) {
	keys := map[machine]ed25519.PrivateKey{}
	for _, m := range o.roster.lacking(sites) {
		if strings.EqualFold(m.site, operatorFolder) {
			return nil, fmt.Errorf("a site cannot be named %q, which is the operator's folder; rename it", m.site)
		}
		if path := filepath.Join(out, m.folder()); !vacant(path) {
			return nil, fmt.Errorf("%s exists, but %s has no record of it; put the network's operator folder back, or choose another --out folder", path, filepath.Join(out, operatorFolder))
		}
		public, private, err := ed25519.GenerateKey(nil)
		if err != nil {
			return nil, err
		}
		o.roster.add(m, public)
		keys[m] = private
	}
	return keys, nil
}

// foldersAtOnce lets the fsyncs of several folders share a flush of the disk.
const foldersAtOnce = 16

// stage writes the new sites' folders under dir, then commits the roster.
func (o *Operator) stage(t *topology.Topology, dir string, keys map[machine]ed25519.PrivateKey, number uint64) error {
	c, err := o.describe(t, &Version{})
	if err != nil {
		return err
	}
	c.Number = number
	signed, err := seal(c, o.key)
	if err != nil {
		return err
	}
	var writing errgroup.Group
	writing.SetLimit(foldersAtOnce)
	for m, key := range keys {
		writing.Go(func() error { return o.writeSite(filepath.Join(dir, pendingFolder, m.folder()), m, key, signed) })
	}
	if err := writing.Wait(); err != nil {
		return err
	}
	if number > 0 {
		if err := writeFiles(dir, map[string][]byte{versionFile: signed}); err != nil {
			return err
		}
	}
	o.dir = dir
	return o.saveRoster()
}

func (o *Operator) writeSite(dir string, m machine, key ed25519.PrivateKey, signed []byte) error {
	encoded, err := encodeKey(key)
	if err != nil {
		return err
	}
	certificate, err := o.certify(m, key.Public().(ed25519.PublicKey))
	if err != nil {
		return err
	}
	return writeFiles(dir, map[string][]byte{siteKeyFile: encoded, certificateFile: certificate, versionFile: signed, ignoreFile: []byte(ignoreAll)})
}

// deliver moves the committed folders of t's sites into place.
func deliver(t *topology.Topology, out string) (created []string, err error) {
	pending := filepath.Join(out, operatorFolder, pendingFolder)
	for _, m := range machines(t.Sites()...) {
		from := filepath.Join(pending, m.folder())
		if _, err := os.Stat(from); errors.Is(err, os.ErrNotExist) {
			continue
		}
		if err := moveFolder(from, filepath.Join(out, m.folder())); err != nil {
			return created, err
		}
		created = append(created, m.folder())
	}
	_ = os.Remove(pending) // stays if it holds a site that t no longer names
	return created, syncFolder(out)
}
