# dist.sh sets the variables. Every path has lnetd in its name, so none is one of Lustre's.
name: lnetd
arch: ${ARCH}
version: ${VERSION}
release: "1"
section: net
priority: optional
maintainer: ${MAINTAINER}
license: Apache-2.0
description: |
  Lustre LNet node in userspace, over RDMA and TCP
  Tests, measures and joins a Lustre network without kernel modules: a daemon,
  lnetctl-style commands, a pre-flight check and a benchmark.
contents:
  - { src: "${STAGE}/bin/lnetd", dst: /usr/bin/lnetd, expand: true }
  - { src: "${STAGE}/lib/systemd/system/*", dst: /usr/lib/systemd/system/, expand: true }
  - { src: "${STAGE}/share/man/man8/*", dst: /usr/share/man/man8/, expand: true }
  - { src: "${STAGE}/share/doc/lnetd", dst: /usr/share/doc/lnetd, type: tree, expand: true }
  - { src: "${STAGE}/share/lnetd", dst: /usr/share/lnetd, type: tree, expand: true }
  - { src: "${STAGE}/share/bash-completion/completions/lnetd", dst: /usr/share/bash-completion/completions/lnetd, expand: true }
  - { src: "${STAGE}/share/fish/vendor_completions.d/lnetd.fish", dst: /usr/share/fish/vendor_completions.d/lnetd.fish, expand: true }
  - { src: "${STAGE}/share/zsh/site-functions/_lnetd", dst: /usr/share/zsh/vendor-completions/_lnetd, packager: deb, expand: true }
  - { src: "${STAGE}/share/zsh/site-functions/_lnetd", dst: /usr/share/zsh/site-functions/_lnetd, packager: rpm, expand: true }
  - { dst: /etc/lnetd, type: dir }
  - { src: "${STAGE}/share/lnetd/lnetd.conf", dst: /etc/lnetd/lnetd.conf, type: config|noreplace, expand: true }
  - { src: "${STAGE}/share/lnetd/lnetd.env", dst: /etc/lnetd/lnetd.env, type: config|noreplace, expand: true }
scripts:
  postinstall: packaging/postinstall.sh
  preremove: packaging/preremove.sh
  postremove: packaging/postremove.sh
rpm:
  buildhost: localhost
overrides:
  deb:
    depends: ["libc6 (>= ${GLIBC})"]
    recommends: [libibverbs1, ibverbs-providers]
  rpm:
    depends: ["libc.so.6(GLIBC_${GLIBC})(64bit)"]
    recommends: [libibverbs]
