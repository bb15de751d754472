#!/bin/sh
# Writes a tarball, a .deb and an .rpm to dist/. 'make dist' runs it from the top of the checkout.
set -eu
umask 022

nfpm=$1
native=$(go env GOHOSTARCH)
sysroots=$(realpath -m "${SYSROOTS:-bin/sysroots}")
# RHEL 8's.
oldest_glibc=2.28

compiler_for() {
	case $1 in
	"$native") go env CC ;;
	amd64) echo x86_64-linux-gnu-gcc ;;
	arm64) echo aarch64-linux-gnu-gcc ;;
	*) echo "dist: unknown architecture '$1': ARCHES may hold amd64 and arm64" >&2 && return 1 ;;
	esac
}

arches=
for arch in ${ARCHES:-amd64 arm64}; do
	compiler=$(compiler_for "$arch")
	if command -v "${compiler%% *}" >/dev/null; then
		arches="$arches $arch"
	else
		echo "dist: no packages for $arch, since $compiler is missing" >&2
		[ -z "${ARCHES:-}" ] && [ "$arch" != "$native" ] || exit 1
	fi
done

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export STAGE="$work/stage" MAINTAINER="${MAINTAINER:-The lnetd project}"
mkdir -p "$STAGE/bin" "$STAGE/share/man/man8"

# The man pages and the completion come from the command tree.
go build -trimpath -buildvcs=auto -tags manual -o "$work/describe" ./cmd/lnetd
VERSION=${VERSION:-$("$work/describe" version | sed -n 's/^version: *//p')}
if ! echo "$VERSION" | grep -Eqx 'v?[0-9]+\.[0-9]+\.[0-9]+([-+][0-9A-Za-z.+-]+)?'; then
	echo "dist: '$VERSION' is not a version: build in a git clone, or run 'make dist VERSION=1.2.3'" >&2
	exit 1
fi
export VERSION="${VERSION#v}"
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH

LNETD_SOCKET=/run/lnetd/lnetd.sock "$work/describe" manual "$STAGE/share/man/man8"
gzip -9n "$STAGE"/share/man/man8/*
for file in bash:bash-completion/completions/lnetd zsh:zsh/site-functions/_lnetd fish:fish/vendor_completions.d/lnetd.fish; do
	"$work/describe" completion "${file%%:*}" >"$work/completion"
	install -D -m 644 "$work/completion" "$STAGE/share/${file#*:}"
done
install -D -m 644 -t "$STAGE/lib/systemd/system" packaging/lnetd.service packaging/lnetd-kernel.service
install -D -m 644 -t "$STAGE/share/doc/lnetd" LICENSE README.md CHANGELOG.md
install -D -m 644 -t "$STAGE/share/doc/lnetd/docs" docs/*.md docs/*.png
install -D -m 644 -t "$STAGE/share/lnetd" packaging/lnetd.conf packaging/lnetd.env deploy/slurm/lnetd-matrix.sbatch
install -D -m 644 -t "$STAGE/share/lnetd/prometheus" packaging/prometheus/*.yml
install -D -m 644 -t "$STAGE/share/lnetd/grafana" packaging/grafana/*.json

mkdir -p dist
rm -f dist/lnetd[-_]*
for ARCH in $arches; do
	compiler=$(compiler_for "$ARCH") sysroot=$sysroots/$ARCH
	# Debian's compilers look in their own folders before the sysroot's.
	[ ! -d "$sysroot" ] || compiler="$compiler --sysroot=$sysroot -isystem $sysroot/usr/include -B$sysroot/usr/lib64 -L$sysroot/usr/lib64"
	CGO_ENABLED=1 GOARCH=$ARCH CC=$compiler \
		go build -trimpath -buildvcs=auto -pgo packaging/lnetd.pgo -ldflags "-w -X main.release=v$VERSION" -o "$STAGE/bin/lnetd" ./cmd/lnetd
	# The packages ask for the newest glibc whose symbols the program uses.
	GLIBC=$(readelf -V "$STAGE/bin/lnetd" | grep -o 'GLIBC_[0-9.]*' | sort -V | tail -1 | cut -d_ -f2)
	if printf '%s\n' "$GLIBC" $oldest_glibc | sort -CV; then
		echo "dist: $ARCH is built for glibc $GLIBC and later, which includes RHEL 8"
	elif [ -d "$sysroot" ]; then
		echo "dist: $ARCH needs glibc $GLIBC, though $sysroot should give at most $oldest_glibc" >&2
		exit 1
	else
		echo "dist: $ARCH is built for glibc $GLIBC and later, which leaves out RHEL 8; that needs a sysroot: see docs/install.md"
	fi
	export ARCH GLIBC
	name=lnetd-$VERSION-linux-$ARCH
	tar -C "$STAGE" --transform "s,^\.,$name," --sort=name --owner=root:0 --group=root:0 --mtime "@$SOURCE_DATE_EPOCH" -czf "dist/$name.tar.gz" .
	echo "created package: dist/$name.tar.gz"
	for format in deb rpm; do
		"$nfpm" package --config packaging/nfpm.yaml --packager $format --target dist/
	done
done
(cd dist && sha256sum lnetd[-_]* >SHA256SUMS)
