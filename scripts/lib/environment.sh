# shellcheck shell=bash
# Every script sources this file. It says where things are, and sets up the environment.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)

# The cache holds the tools and data that scripts/setup fetches, and ccache's and clang-tidy's results.
cache=${TRAINERD_CACHE:-${XDG_CACHE_HOME:-${HOME:-}/.cache}/trainerd}
{ mkdir -p "$cache" && [[ -w $cache ]]; } 2>/dev/null || cache=$root/.cache

say() { printf '%s\n' "$*" >&2; }
die() { say "${0##*/}: $*"; exit 1; }

# This prints the packages of a list in scripts/env, one on each line.
listed() { sed 's/#.*//' "$root/scripts/env/$1" | xargs -n 1; }

missing_packages() {
  local package
  for package in "$@"; do
    dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
      echo "$package"
  done
}

can_use_apt() { ((EUID == 0)) && command -v apt-get >/dev/null; }

# This succeeds if the os-release file is that of a system whose own packages are new enough.
has_new_packages() (
  # shellcheck disable=SC1090  # The file is the system's.
  [[ -r $1 ]] && source "$1" || exit
  version=${VERSION_ID:-99}  # Debian's testing and unstable have no number.
  case ${ID:-} in
    debian) ((${version%%.*} >= 12)) ;;
    ubuntu) ((${version%%.*} >= 24)) ;;
    *) false ;;
  esac
)

# This prints where the compiler and the libraries come from: "system" or "conda".
toolchain() {
  local packages
  mapfile -t packages < <(listed debian-build.txt)
  if [[ -n ${TRAINERD_TOOLCHAIN:-} ]]; then
    echo "$TRAINERD_TOOLCHAIN"
  elif has_new_packages /etc/os-release &&
    { can_use_apt || [[ -z $(missing_packages "${packages[@]}") ]]; }; then
    echo system
  else
    echo conda
  fi
}

can_fuzz() {
  local packages
  mapfile -t packages < <(listed debian-fuzz.txt)
  [[ $(toolchain) == system && -z $(missing_packages "${packages[@]}") ]]
}

# This prints the folder that holds Fashion-MNIST, or nothing if there is no copy yet.
fashion_mnist() {
  local folder
  for folder in "${FASHION_MNIST_DIR:-}" /usr/share/datasets/fashion-mnist "$cache/fashion-mnist"; do
    if [[ -d $folder ]]; then
      echo "$folder"
      return
    fi
  done
}

enter_environment() {
  local tool
  mkdir -p "$cache/bin"
  # Only these tools go into PATH, because the Python environment has its own protoc and compilers.
  for tool in python pytest ruff mypy; do
    [[ -x $cache/python/bin/$tool ]] || continue
    # The wrapper is renamed into place, because several scripts may be writing it at once.
    printf '#!/bin/sh\nexec %q "$@"\n' "$cache/python/bin/$tool" |
      install /dev/stdin "$cache/bin/.$tool-$$"
    mv -f "$cache/bin/.$tool-$$" "$cache/bin/$tool"
  done
  PATH=$root/build:$cache/bin:$PATH:/usr/sbin:/sbin
  if [[ $(toolchain) == conda ]]; then
    local prefix=$cache/toolchain
    PATH=$prefix/bin:$PATH
    export CXX="ccache $prefix/bin/g++"
    export PKG_CONFIG_LIBDIR=$prefix/lib/pkgconfig:$prefix/share/pkgconfig
    export CPPFLAGS="-isystem $prefix/include" LDFLAGS="-L$prefix/lib -Wl,-rpath,$prefix/lib"
  fi
  # In depend mode ccache keys an object by the headers that GCC lists, and not by the bytes of the
  # precompiled header, which differ each time that it is made. With these settings a checkout in
  # another folder hits the cache too.
  export CCACHE_DIR=${CCACHE_DIR:-$cache/ccache} CCACHE_DEPEND=1 CCACHE_NOHASHDIR=1
  export CCACHE_SLOPPINESS=pch_defines,time_macros
  export PATH PYTHONPATH=$root/scripts TRAINERD_TOOLS=$cache
  FASHION_MNIST_DIR=$(fashion_mnist)
  export FASHION_MNIST_DIR
  [[ ! -d $root/../shared/data ]] || export PUBLIC_DATA_DIR=${PUBLIC_DATA_DIR:-$root/../shared/data}
  [[ ! -d ${PUBLIC_DATA_DIR:-}/mnist ]] || export MNIST_DIR=${MNIST_DIR:-$PUBLIC_DATA_DIR/mnist}
  # Open MPI 4 and 5 otherwise refuse root, and more ranks than cores.
  export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
  export OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
}

# This prints the CUDA toolkits to build plug-ins with. The build takes the first of each major version.
cuda_homes() {
  local homes=() name
  for name in cuda12 cuda13; do
    [[ ! -f $cache/$name/.made-from ]] || homes+=("$cache/$name")
  done
  [[ ! -x ${CUDA_HOME:-}/bin/nvcc ]] || homes+=("$CUDA_HOME")
  homes+=(auto)
  (IFS=, && echo "${TRAINERD_CUDA_HOMES-${homes[*]}}")
}
