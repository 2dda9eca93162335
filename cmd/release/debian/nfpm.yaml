# The Debian package. nfpm runs in a folder that has this folder as debian/, and the release archive's files as files/.
name: ferry
version: ${VERSION}
arch: ${ARCH}
maintainer: ${MAINTAINER}
section: net
priority: optional
depends: [passwd]
recommends: [ca-certificates]
description: |
  message broker for sites joined by unreliable links
  Each site runs one node, and one file says what flows where. Clients speak
  AMQP 0-9-1, MQTT, STOMP or HTTP to their own site, which keeps messages on
  disk until the other sites have them.
changelog: changelog.yaml
scripts:
  postinstall: debian/postinst
  preremove: debian/prerm
  postremove: debian/postrm
# Modes are given so that the builder's umask does not matter.
contents:
  - { src: files/ferry, dst: /usr/bin/ferry, file_info: { mode: 0755 } }
  - { src: files/configs/systemd/*.service, dst: /usr/lib/systemd/system/, file_info: &readable { mode: 0644 } }
  - { src: files/configs/systemd/*.conf, dst: /usr/lib/sysctl.d/, file_info: *readable }
  - { src: files/completions/ferry.bash, dst: /usr/share/bash-completion/completions/ferry, file_info: *readable }
  - { src: files/completions/ferry.zsh, dst: /usr/share/zsh/vendor-completions/_ferry, file_info: *readable }
  - { src: files/completions/ferry.fish, dst: /usr/share/fish/vendor_completions.d/ferry.fish, file_info: *readable }
  - { src: files/README.md, dst: /usr/share/doc/ferry/README.md, file_info: *readable }
  - { src: files/LICENSES.txt, dst: /usr/share/doc/ferry/LICENSES.txt, file_info: *readable }
  - { src: files/docs, dst: /usr/share/doc/ferry/docs, file_info: *readable }
  - { src: files/configs, dst: /usr/share/doc/ferry/configs, file_info: *readable }
  - { src: debian/copyright, dst: /usr/share/doc/ferry/copyright, file_info: *readable }
  - { src: debian/lintian-overrides, dst: /usr/share/lintian/overrides/ferry, file_info: *readable }
