package main

import (
	"context"
	"flag"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/pprof"
	"time"

	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/store"
)

// runSite is "ferry run" with a slow disk or under the profiler.
func runSite(ctx context.Context, arguments []string) error {
	flags := flag.NewFlagSet("site", flag.ExitOnError)
	fsync := flags.Duration("fsync", 0, "make each fsync take at least this `long`")
	profilePath := flags.String("profile", "", "write a CPU profile to this `file`")
	_ = flags.Parse(arguments) // it exits on an error
	config, err := node.LoadConfig(flags.Arg(0))
	if err != nil {
		return err
	}
	config.Logger = slog.Default()
	if *fsync > 0 {
		config.Disk = slowDisk{store.OSDisk(), *fsync}
	}
	if *profilePath != "" {
		if err := os.MkdirAll(filepath.Dir(*profilePath), 0o755); err != nil {
			return err
		}
		profile, err := os.Create(*profilePath)
		if err != nil {
			return err
		}
		defer profile.Close()
		if err := pprof.StartCPUProfile(profile); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	site, err := node.Start(config)
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
	case <-site.Done():
	}
	return site.Close()
}

// slowDisk makes every real fsync last at least a given time.
type slowDisk struct {
	store.Disk
	fsync time.Duration
}

type slowFile struct {
	store.File
	fsync time.Duration
}

func (d slowDisk) Open(path string, create bool) (store.File, error) {
	file, err := d.Disk.Open(path, create)
	if err != nil {
		return nil, err
	}
	return slowFile{file, d.fsync}, nil
}

func (d slowDisk) SyncDir(dir string) error {
	return stretch(d.fsync, func() error { return d.Disk.SyncDir(dir) })
}

// ChangeIndex waits for the two fsyncs of a commit on top of its work.
func (d slowDisk) ChangeIndex(path string, change func() error) error {
	defer time.Sleep(2 * d.fsync)
	return d.Disk.ChangeIndex(path, change)
}

func (f slowFile) Sync() error { return stretch(f.fsync, f.File.Sync) }

func stretch(least time.Duration, call func() error) error {
	began := time.Now()
	err := call()
	time.Sleep(least - time.Since(began))
	return err
}
