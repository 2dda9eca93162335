package doctor

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"
)

func TestDoctorJudgesClientCertificates(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	public, private, _ := ed25519.GenerateKey(rand.Reader)
	key, _ := x509.MarshalPKCS8PrivateKey(private)
	s := &siteState{}
	s.config.TLS.Key = writeFile(t, filepath.Join(dir, "key.pem"), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	if err := os.Chmod(s.config.TLS.Key, 0o640); err != nil {
		t.Fatal(err)
	}
	for days, want := range map[int]string{-1: verdictFailed, 5: verdictWarning, 90: verdictOK} {
		template := &x509.Certificate{NotAfter: time.Now().AddDate(0, 0, days)}
		der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
		if err != nil {
			t.Fatal(err)
		}
		s.config.TLS.Cert = writeFile(t, filepath.Join(dir, "cert.pem"), "\ufeff"+string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})))
		if d := s.checkClientTLS(t.Context(), dir); d.Verdict != want {
			t.Errorf("with %d days left: %+v", days, d)
		}
	}
	writeFile(t, s.config.TLS.Cert, "not a certificate")
	if d := s.checkClientTLS(t.Context(), dir); d.Verdict != verdictFailed {
		t.Errorf("with a broken file: %+v", d)
	}
}

func TestDoctorJudgesTheClockAndTheDisk(t *testing.T) {
	t.Parallel()
	for free, want := range map[int64]string{300 << 20: verdictFailed, 2 << 30: verdictWarning, 50 << 30: verdictOK} {
		if d := diagnoseRoom(free, 100<<30, 352<<20); d.Verdict != want {
			t.Errorf("with %d bytes free: %+v", free, d)
		}
	}
	s, tomorrow := &siteState{dir: t.TempDir()}, time.Now().AddDate(0, 0, 1)
	if err := os.Chtimes(s.dir, tomorrow, tomorrow); err != nil {
		t.Fatal(err)
	}
	if d := s.checkClock(t.Context(), s.dir); d.Verdict != verdictWarning {
		t.Errorf("with a folder from the future: %+v", d)
	}
	synctest.Test(t, func(t *testing.T) { // whose clock starts in 2000
		if d := s.checkClock(t.Context(), s.dir); d.Verdict != verdictFailed {
			t.Errorf("with a clock that was never set: %+v", d)
		}
	})
	s.dir = filepath.Join(s.dir, "gone")
	if d := s.checkSync(t.Context(), s.dir); d.Verdict != verdictFailed {
		t.Errorf("with no folder: %+v", d)
	}
}

func writeFile(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}
