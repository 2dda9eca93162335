package main

import (
	"cmp"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
)

// A sample is under the store's lock if its stack has one of these functions, and is not taking or leaving the lock itself.
const (
	holdsLock  = `/store\.\(\*Store\)\.(Update|\w+Locked)$|/store\.\(\*Tx\)\.runCallbacks$`
	takingLock = `^sync\.\(\*Mutex\)\.(Lock|Unlock)$`
)

// measureLockShare profiles both sites of a loopback run.
func measureLockShare(s *sitting) error {
	profiled := &sitting{settings: s.settings, ctx: s.ctx, row: s.row}
	defer func() { s.outcome.Failures = append(s.outcome.Failures, profiled.outcome.Failures...) }()
	scratch, err := newRig(s, placement{})
	if err != nil {
		return err
	}
	defer scratch.close()
	profiled.profileDir = cmp.Or(s.profileDir, scratch.dir)
	var profiles string
	err = profiled.with(placement{}, []broker{ferry(0)}, func(r *rig, contenders []contender) error {
		profiled.run(r, contenders[0], s.plan(1024, 1, 8))
		folders, err := filepath.Glob(filepath.Join(r.dir, "ferry-*"))
		if len(folders) == 1 {
			profiles = filepath.Join(r.profileDir, r.row+"-"+filepath.Base(folders[0]))
		}
		return err
	})
	edge, edgeErr := s.lockShare(profiles + "-edge.prof")
	hub, hubErr := s.lockShare(profiles + "-hub.prof")
	if err = errors.Join(err, edgeErr, hubErr); err == nil {
		s.judge("Share of CPU under the store's lock, loopback, 1 KiB", "20%", max(edge, hub) <= 20, "%.0f%% at the edge, %.0f%% at the hub", edge, hub)
	}
	return err
}

func (s *sitting) lockShare(profile string) (percent float64, err error) {
	output, err := exec.CommandContext(s.ctx, "go", "tool", "pprof", "-top", "-nodefraction=0", "-focus="+holdsLock, "-ignore="+takingLock, profile).CombinedOutput()
	found := regexp.MustCompile(`accounting for \S+, ([\d.]+)% of`).FindSubmatch(output)
	if err != nil || found == nil {
		return 0, errors.Join(fmt.Errorf("pprof could not read %s:\n%s", profile, output), err)
	}
	return number(string(found[1])), nil
}
