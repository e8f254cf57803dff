#!/usr/bin/env bash
# Packs a finished build as a Debian package, and prints the package's path. It builds nothing.
#
# usage: packaging/deb.sh BUILD FOLDER
set -euo pipefail
umask 022

here=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
build=$(realpath "$1") folder=$(realpath "$2")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# The program does not depend on its prefix, so whichever the build has becomes /usr.
meson install -C "$build" --no-rebuild --quiet --destdir "$scratch/staged" >&2
program=$(find staged -type f -path '*/bin/penstock')
root=debian/penstock
mkdir -p $root/DEBIAN
mv "${program%/bin/penstock}" $root/usr
program=$root/usr/bin/penstock
library=$(find $root -type f -name 'libpenstock.so.*')
mapfile -t modules < <(find $root -name libpenstock-cuda.so -o -name penstock-check)
strip --strip-unneeded --remove-section=.comment $program "$library" "${modules[@]}"

version=$($program --version)
version=${version#penstock }
# The format demands an address, and the project has none.
maintainer="The penstock authors <penstock@example.invalid>"

doc=$root/usr/share/doc/penstock
mv $doc/LICENSE $doc/copyright
{
    printf '\nThe codebooks of the IQ types and of MXFP4 come from ggml, under the same licence:\n'
    grep -o 'Copyright.*' "$here/../src/base/codebooks.h"
    ((${#modules[@]} == 0)) || printf '\n%s\n' \
        "libpenstock-cuda.so contains NVIDIA's CUDA runtime, under the CUDA toolkit's licence."
} >>$doc/copyright
printf 'penstock (%s) unstable; urgency=medium\n\n  * Built from source.\n\n -- %s  %s\n' \
    "$version" "$maintainer" "$(date -R -d "@${SOURCE_DATE_EPOCH:-$EPOCHSECONDS}")" >$doc/changelog
gzip -9n $doc/changelog $root/usr/share/man/man1/penstock.1

# Only the module needs cuBLAS, and it is loaded only where there is a driver: both are suggestions.
cublas=$(objdump -p $program "${modules[@]}" | sed -n 's/^ *NEEDED *libcublas\.so\.//p')
echo "libcublas ${cublas:-0} cublas" >debian/shlibs.local
touch debian/control
depends=$(dpkg-shlibdeps -O --warnings=0 -xcublas $program "$library" "${modules[@]}")

architecture=$(dpkg --print-architecture)
cat >$root/DEBIAN/control <<END
Package: penstock
Version: $version
Architecture: $architecture
Maintainer: $maintainer
Installed-Size: $(du -sk --apparent-size $root/usr | cut -f1)
Depends: ${depends#shlibs:Depends=}
Recommends: ca-certificates
Suggests: bash-completion${cublas:+, libcuda.so.1, libcublas.so.$cublas}
Section: science
Priority: optional
Description: runtime for language models that are larger than VRAM or RAM
 penstock streams a GGUF model's weights from RAM or disk, to one NVIDIA GPU or
 to the CPU. It completes prompts, chats, serves OpenAI's API, runs batch jobs,
 and predicts its own speed. It comes with a C library and its header.
END
echo "libpenstock ${version%%.*} penstock (>= $version)" >$root/DEBIAN/shlibs
echo 'activate-noawait ldconfig' >$root/DEBIAN/triggers
(cd $root && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)

package=$folder/penstock_${version}_$architecture.deb
dpkg-deb --root-owner-group --build $root "$package" >/dev/null
echo "$package"
