package replica_test

import (
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/replica/replicatest"
)

var three = []string{"a", "b", "c"}

// machine is the real file system without its slow syncs, and with faults to switch on.
type machine struct {
	store.Disk
	dir       string
	syncDelay atomic.Int64
	readDelay atomic.Int64
	freeBytes atomic.Int64 // 0: plenty
	skew      time.Duration
	// fault sees each "write" and "remove" first, with the file's name. It is set while the replica is stopped.
	fault func(operation, name string) error
}

func (m *machine) try(operation, path string) error {
	if m.fault == nil {
		return nil
	}
	return m.fault(operation, filepath.Base(path))
}

func (m *machine) Remove(path string) error {
	if err := m.try("remove", path); err != nil {
		return err
	}
	return m.Disk.Remove(path)
}

func (m *machine) SyncDir(string) error                 { return nil }
func (m *machine) IndexFile(path string) (string, bool) { return path, false }

func (m *machine) Space(string) (int64, int64, error) {
	if free := m.freeBytes.Load(); free > 0 {
		return free, 1 << 29, nil
	}
	return 1 << 29, 1 << 29, nil
}

func (m *machine) Open(path string, create bool) (store.File, error) {
	file, err := m.Disk.Open(path, create)
	return slowFile{file, m, path}, err
}

type slowFile struct {
	store.File
	m    *machine
	path string
}

func (f slowFile) WriteAt(data []byte, offset int64) (int, error) {
	if err := f.m.try("write", f.path); err != nil {
		return 0, err
	}
	return f.File.WriteAt(data, offset)
}

func (f slowFile) Sync() error {
	linger(&f.m.syncDelay)
	return nil
}

func (f slowFile) ReadAt(data []byte, offset int64) (int, error) {
	linger(&f.m.readDelay)
	return f.File.ReadAt(data, offset)
}

// linger sleeps for a delay that may change meanwhile.
func linger(delay *atomic.Int64) {
	for began := time.Now(); time.Since(began) < time.Duration(delay.Load()); {
		time.Sleep(10 * time.Millisecond)
	}
}

type site struct {
	*replicatest.Site
	t            *testing.T
	machines     map[string]*machine
	segmentBytes int64
}

func (s *site) options(name string) (string, store.Options) {
	m := s.machines[name]
	return m.dir, store.Options{Disk: m, SegmentBytes: s.segmentBytes, Clock: func() time.Time { return time.Now().AddDate(20, 0, 0).Add(m.skew) }}
}

// inSite runs a test in virtual time, with machines a to e of which none runs yet.
func inSite(t *testing.T, test func(t *testing.T, s *site)) {
	t.Parallel()
	root := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		s := &site{t: t, machines: map[string]*machine{}, segmentBytes: 32 << 10}
		for _, name := range []string{"a", "b", "c", "d", "e"} {
			s.machines[name] = &machine{Disk: store.OSDisk(), dir: filepath.Join(root, name)}
		}
		s.Site = replicatest.New(t, three, s.options)
		test(t, s)
	})
}

// inRunningSite starts three replicas, and gives them messages in several segments.
func inRunningSite(t *testing.T, test func(t *testing.T, s *site)) {
	inSite(t, func(t *testing.T, s *site) {
		s.Start(three...)
		s.fill()
		s.Settle()
		test(t, s)
	})
}

func (s *site) fill() {
	s.t.Helper()
	for range 20 {
		s.Publish(10, 1000)
	}
}

func (s *site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *site) wipe(name string) {
	s.Stop(name)
	s.must(os.RemoveAll(s.machines[name].dir))
}

// snapshot copies a replica's folder, and returns what stops the replica and puts the copy in its place.
func (s *site) snapshot(name string) (revert func()) {
	old := filepath.Join(s.t.TempDir(), "old")
	s.must(os.CopyFS(old, os.DirFS(s.machines[name].dir)))
	return func() {
		s.Stop(name)
		s.machines[name].dir = old
	}
}

// roles returns the leader and the two followers.
func (s *site) roles() (leader, first, second string) {
	leader, _ = s.Leader()
	i := int(leader[0] - 'a')
	return leader, three[(i+1)%3], three[(i+2)%3]
}

func (s *site) files(name, pattern string) []string {
	paths, err := filepath.Glob(filepath.Join(s.machines[name].dir, pattern))
	s.must(err)
	return paths
}

// noLeaderFor fails if any replica starts to lead.
func (s *site) noLeaderFor(duration time.Duration) {
	s.t.Helper()
	for end := time.Now().Add(duration); time.Now().Before(end); time.Sleep(50 * time.Millisecond) {
		for name, g := range s.Groups {
			if g.Status().Leader == name {
				s.t.Fatalf("%s leads", name)
			}
		}
	}
}
