package main

import (
	"bytes"
	"compress/gzip"
	"crypto/md5"
	"embed"
	"fmt"
	"path"
	"slices"
	"time"
)

//go:embed debian
var debian embed.FS

const controlFile = `Package: ferry
Version: %s
Architecture: %s
Maintainer: %s
Installed-Size: %d
Depends: passwd
Recommends: ca-certificates
Section: net
Priority: optional
Description: message broker for sites joined by unreliable links
 Each site runs one node, and one file says what flows where. Clients speak
 AMQP 0-9-1, MQTT, STOMP or HTTP to their own site, which keeps messages on
 disk until the other sites have them.
`

// debianPackage writes the format of deb(5): an ar archive of a version, the control files and the installed files.
func (r *release) debianPackage(t target, program, licences []byte) ([]byte, error) {
	changelog, err := compress(fmt.Appendf(nil, "ferry (%s) unstable; urgency=medium\n\n  * Built from commit %s.\n\n -- %s  %s\n",
		r.version, r.commit, r.maintainer, r.date.Format(time.RFC1123Z)), gzip.BestCompression)
	if err != nil {
		return nil, err
	}
	installed := slices.Concat(under("usr/share/doc/ferry", slices.Concat(r.manual, r.configs)), []file{
		{"usr/bin/ferry", program, 0o755},
		{"usr/share/doc/ferry/LICENSES.txt", licences, 0o644},
		{"usr/share/doc/ferry/copyright", []byte("The copyright notices and terms of the code in this program are in LICENSES.txt.\n"), 0o644},
		{"usr/share/doc/ferry/changelog.gz", changelog, 0o644},
		{"usr/share/bash-completion/completions/ferry", r.completions["bash"], 0o644},
		{"usr/share/zsh/vendor-completions/_ferry", r.completions["zsh"], 0o644},
		{"usr/share/fish/vendor_completions.d/ferry.fish", r.completions["fish"], 0o644},
	})
	homes := map[string]string{".service": "usr/lib/systemd/system/", ".conf": "usr/lib/sysctl.d/"}
	for _, f := range r.configs {
		if folder, name := path.Split(f.name); folder == "configs/systemd/" && homes[path.Ext(name)] != "" {
			installed = append(installed, file{homes[path.Ext(name)] + name, f.data, 0o644})
		}
	}
	extras, err := readFiles(debian, "debian")
	if err != nil {
		return nil, err
	}
	var control []file
	for _, f := range extras {
		if name := path.Base(f.name); name == "lintian-overrides" {
			installed = append(installed, file{"usr/share/lintian/overrides/ferry", f.data, 0o644})
		} else {
			control = append(control, file{name, f.data, 0o755})
		}
	}
	var sums []byte
	kibibytes := 0
	for _, f := range installed {
		sums = fmt.Appendf(sums, "%x  %s\n", md5.Sum(f.data), f.name)
		kibibytes += (len(f.data) + 1023) / 1024
	}
	control = append(control, file{"md5sums", sums, 0o644}, file{"control", fmt.Appendf(nil, controlFile, r.version, t.debian, r.maintainer, kibibytes), 0o644})

	controlArchive, err := tarball(under(".", control), r.date)
	if err != nil {
		return nil, err
	}
	dataArchive, err := tarball(under(".", installed), r.date)
	if err != nil {
		return nil, err
	}
	return arArchive([]file{{"debian-binary", []byte("2.0\n"), 0o644}, {"control.tar.gz", controlArchive, 0o644}, {"data.tar.gz", dataArchive, 0o644}}, r.date), nil
}

func arArchive(members []file, date time.Time) []byte {
	out := bytes.NewBufferString("!<arch>\n")
	for _, m := range members {
		fmt.Fprintf(out, "%-16s%-12d%-6d%-6d%-8o%-10d`\n%s", m.name, date.Unix(), 0, 0, uint32(m.mode), len(m.data), m.data)
		if len(m.data)%2 == 1 {
			out.WriteByte('\n')
		}
	}
	return out.Bytes()
}
