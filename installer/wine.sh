#!/bin/bash
# Tries the Windows installer under Wine. It needs root, debootstrap, Xvfb and what build.py needs.
#
#   installer/wine.sh test [pytest options]   build, install, and run the test suite on the result
#   installer/wine.sh retest [pytest options] run the suite on what is installed
#   installer/wine.sh install                 install the last build
#   installer/wine.sh update                  put this checkout's code into what is installed
#   installer/wine.sh run PROGRAM [...]       run a Windows program; P: is the project
#
# Wine 10 is needed, so it lives in a Debian 13 root of its own, in build/wine.
set -euo pipefail
project=$(cd "$(dirname "$0")/.." && pwd)
root=$project/build/wine
program='C:\Program é\octclf'

inside() {
  # The mounts are this command's own, and go when it ends.
  unshare --mount bash -ec '
    root=$1 project=$2; shift 2
    mkdir -p "$root/project" "$root/tmp/.X11-unix"
    mount -t proc proc "$root/proc"
    mount -t sysfs sysfs "$root/sys"
    mount --rbind /dev "$root/dev"
    mount --bind /tmp/.X11-unix "$root/tmp/.X11-unix"
    mount --bind "$project" "$root/project"
    if [ -n "${OCTCLF_REFERENCE_DATA:-}" ]; then
      mkdir -p "$root/reference"
      mount --bind -o ro "$OCTCLF_REFERENCE_DATA" "$root/reference"
      set -- OCTCLF_REFERENCE_DATA=Z:/reference "$@"
    fi
    exec chroot "$root" env -i -C /project HOME=/root PATH=/usr/sbin:/usr/bin LANG=C.UTF-8 \
      DISPLAY="${DISPLAY:-}" WINEDEBUG=-all WINEDLLOVERRIDES="ucrtbase=n,b;mscoree,mshtml=" "$@"
  ' - "$root" "$project" "$@"
}

provide_wine() {
  [ -L "$root/root/.wine/dosdevices/p:" ] && return
  [ -x "$root/usr/bin/apt-get" ] || debootstrap --variant=minbase trixie "$root"
  inside apt-get install -y -qq --no-install-recommends \
    wine wine64 libgl1 libgl1-mesa-dri fonts-liberation fonts-wine
  inside wineboot --init
  inside wine reg add 'HKCU\Software\Wine\Fonts\Replacements' /v 'Segoe UI' /d 'Liberation Sans' /f
  inside sh -c 'wineserver --wait && ln -s /project /root/.wine/dosdevices/p:'
}

install() {
  local built=("$project"/dist/octclf-*-windows.exe)
  # The folder's name must reach the installer without quotes.
  inside wine "P:\\dist\\${built[-1]##*/}" /S /D=$program
  # Windows shows a user's own file types among the machine's, and Wine does not.
  for type in .octstudy octclf.study; do
    inside wine reg copy "HKCU\\Software\\Classes\\$type" "HKLM\\Software\\Classes\\$type" /s /f
  done
}

update() {
  local packages="$root/root/.wine/drive_c/Program é/octclf/runtime/Lib/site-packages"
  # The installer's byte code is never checked against its source.
  find "$packages/napari_octclf" -name '*.py' -delete -o -name '*.pyc' -delete
  uv pip install --quiet --no-deps --reinstall --link-mode=copy --target "$packages" "$project"
}

run_tests() {
  uv pip install --quiet --python-platform=windows --python-version=3.11 \
    --target "$project/build/test-tools" hypothesis pypdf pytest pytest-qt
  cp "$project/installer/wine_fault.py" "$project/build/test-tools/sitecustomize.py"
  # The tests get a folder without the package, so that they import the installed one.
  rm -rf "$project/build/suite" && mkdir -p "$project/build/suite"
  git -C "$project" ls-files -z -- ':!napari_octclf' |
    (cd "$project" && xargs -0 cp --parents -t build/suite)
  inside env -C build/suite 'PYTHONPATH=P:\build\test-tools' \
    wine "$program\\runtime\\python.exe" -m pytest "$@"
}

if [ -z "${DISPLAY:-}" ]; then
  OWN_SCREEN=1 exec xvfb-run --auto-servernum --server-args="-screen 0 1920x1080x24 -ac" "$0" "$@"
fi
provide_wine
[ -z "${OWN_SCREEN:-}" ] || trap 'inside wineserver --wait' EXIT
case "${1:-}" in
  install) install ;;
  update) update ;;
  run) inside wine "${@:2}" ;;
  test)
    python3 "$project/installer/build.py"
    install
    run_tests "${@:2}" ;;
  retest) run_tests "${@:2}" ;;
  *) sed -n '2,10s/^# \?//p' "$0"; exit 1 ;;
esac
