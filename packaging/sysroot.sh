#!/bin/sh
# Fetches conda-forge's glibc 2.28 for the given architectures, so that dist.sh can build for RHEL 8.
# It does nothing without micromamba, or if SYSROOTS names a folder of your own.
set -eu

[ -z "${SYSROOTS:-}" ] && command -v micromamba >/dev/null || exit 0
[ $# -gt 0 ] || set -- amd64 arm64
for arch; do
	case $arch in
	amd64) package=sysroot_linux-64 ;;
	arm64) package=sysroot_linux-aarch64 ;;
	*) continue ;;
	esac
	prefix=$PWD/bin/sysroots/conda-$arch
	[ ! -d "bin/sysroots/$arch" ] || continue
	if micromamba create -qy -p "$prefix" --override-channels -c conda-forge "$package=2.28"; then
		ln -sfnr "$prefix"/*-conda-linux-gnu/sysroot "bin/sysroots/$arch"
	else
		echo "dist: $package could not be fetched" >&2
	fi
done
