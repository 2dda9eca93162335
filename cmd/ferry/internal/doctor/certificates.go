package doctor

import (
	"context"
	"crypto/x509"
	"errors"
	"io/fs"
	"os"
	"runtime"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
)

const expiryNotice = 30 * 24 * time.Hour

func (s *siteState) checkSiteKey(ctx context.Context, _ string) (d Result) {
	switch {
	case errors.Is(s.identityErr, fs.ErrNotExist) && s.dataOrSiteFolder() != s.dir:
		d.add(verdictSkipped, "a stand-alone broker has none")
	case s.identityErr != nil:
		d.add(verdictFailed, "%v", s.identityErr)
	default:
		d.add(verdictOK, "the key, the certificate and the topology of site %s match, and do not expire", s.examiner.Site().Name)
		s.eachNeighbour(ctx, func(_ *Result, r federation.Reach, who string) {
			if r.Refusal != nil {
				d.add(verdictFailed, "%s: %v; check the address, and that both folders come from this network's 'ferry init'", who, r.Refusal)
			}
		})
	}
	return d
}

func (d *Result) addIfExposed(path string) {
	// A group often shares such a key. Windows has access lists in place of these bits.
	if info, err := os.Stat(path); err == nil && info.Mode().Perm()&0o007 != 0 && runtime.GOOS != "windows" {
		d.add(verdictWarning, "other users may read or change %s; run 'chmod o=' on it", path)
	}
}

func (s *siteState) checkClientTLS(context.Context, string) (d Result) {
	files := s.config.TLS
	if files == (node.TLS{}) {
		d.add(verdictSkipped, "no certificate is set for clients")
		return d
	}
	chain, authorities, err := files.Certificates()
	if err != nil {
		d.add(verdictFailed, "%v; the node does not start until the files are fixed", err)
		return d
	}
	d.addValidity(files.Cert, chain, verdictFailed)
	d.addValidity(files.ClientCA, authorities, warnOrFail(len(authorities) > 1))
	d.addIfExposed(files.Key)
	return d
}

func (d *Result) addValidity(path string, certificates []*x509.Certificate, ifInvalid string) {
	const fix = "replace the file, which needs no restart"
	for _, c := range certificates {
		which, until := path+" ("+c.Subject.String()+")", c.NotAfter.UTC().Format(time.RFC3339)
		switch now := time.Now(); {
		case now.After(c.NotAfter):
			d.add(ifInvalid, "%s expired at %s; %s", which, until, fix)
		case now.Before(c.NotBefore):
			d.add(ifInvalid, "%s is not valid before %s; check the clock", which, c.NotBefore.UTC().Format(time.RFC3339))
		case c.NotAfter.Sub(now) < expiryNotice:
			d.add(verdictWarning, "%s expires at %s; %s", which, until, fix)
		default:
			d.add(verdictOK, "%s is valid until %s", which, until)
		}
	}
}

func checkKeyModes(_ context.Context, dir string) Result {
	exposed := federation.ExposedKeys(dir)
	if len(exposed) == 0 {
		return Result{Verdict: verdictOK, Summary: "other users cannot read the keys"}
	}
	return Result{Verdict: verdictWarning, Summary: "other users may read a key; chmod 600 it, and replace it with 'ferry rekey' if one may have", Details: exposed}
}
