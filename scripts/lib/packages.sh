# Sourced by the scripts, from the repository's root: what to install, and how to build.

build_packages=(g++ cmake ninja-build libtbb-dev libhwy-dev libeigen3-dev libfmt-dev
  nlohmann-json3-dev zlib1g-dev libzip-dev libprotozero-dev libboost-dev libcli11-dev libdlpack-dev
  doctest-dev)
data_packages=(libjpeg-dev libspng-dev libexif-dev libcsv-dev libfast-float-dev libutf8proc-dev)
onnx_packages=(libonnx-dev libprotobuf-dev)
mpi_packages=(libopenmpi-dev openmpi-bin)

# Installs those of the Debian packages that are missing. Without apt, it names them and goes on.
require_packages() {
  if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu, so install your system's versions of these yourself" \
      "(docs/installing.md): $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "Packages are missing. Run this as root: apt-get install ${missing[*]}" >&2
      exit 1
    fi
    as_root=(sudo)
  fi
  echo "Installing with apt-get: ${missing[*]}" >&2
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Builds the given targets, or all of them, in build/release. Its output goes to stderr.
build_release() {
  # Every time, so that an optional package is found once it has been installed.
  cmake --preset release --log-level=WARNING >/dev/null
  cmake --build --preset release --parallel "$(getconf _NPROCESSORS_ONLN)" ${1:+--target "$@"} >&2
}
