# shellcheck shell=bash
# Sourced by the other scripts. Each need_* function installs one thing if it is missing, and says so first.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

say() { printf '%s\n' "$*" >&2; }
fail() { say "error: $*"; exit 1; }
have() { command -v "$1" >/dev/null; }

as_root() {
  if [[ $EUID -eq 0 ]]; then
    "$@"
  elif have sudo; then
    sudo "$@"
  else
    fail "there is no sudo; run this as root, then try again: $*"
  fi
}

# install_package WHAT APT_PACKAGE HOMEBREW_FORMULA
install_package() {
  if have apt-get; then
    say "$1 is missing; installing it with: apt-get install $2"
    # One broken source fails the update, though the package may come from another.
    as_root apt-get update -qq >&2 || say "apt-get update failed; trying the package lists at hand"
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$2" >&2
  elif have brew; then
    say "$1 is missing; installing it with: brew install $3"
    brew install "$3" >&2
  else
    fail "$1 is missing, and there is neither apt-get nor Homebrew; install it, then try again"
  fi
}

need_rust() {
  have cargo || PATH="${CARGO_HOME:-$HOME/.cargo}/bin:$PATH"
  have cargo || fail "Rust is missing; install it with rustup, then try again"
  have cc || install_package "A C compiler" build-essential gcc
  need_openssl_headers
}

need_openssl_headers() {
  # The build takes this over whatever the system has.
  [[ -z ${OPENSSL_DIR:-} ]] || return 0
  have pkg-config || install_package pkg-config pkg-config pkgconf
  pkg-config --exists openssl || install_package "OpenSSL's development package" libssl-dev openssl@3
}

# need_component CARGO_SUBCOMMAND RUSTUP_COMPONENT
need_component() {
  cargo "$1" --version &>/dev/null && return
  have rustup || fail "$2 is missing; install it the way you installed Rust, then try again"
  say "$2 is missing; installing it with: rustup component add $2"
  rustup component add "$2" >&2
}

need_shellcheck() {
  have shellcheck || install_package ShellCheck shellcheck shellcheck
}

need_pgbouncer() {
  # Debian puts it where only root looks.
  PATH="$PATH:/usr/sbin"
  have pgbouncer || install_package PgBouncer pgbouncer pgbouncer
}

need_openssl() {
  have openssl || install_package OpenSSL openssl openssl
}

is_supported_server() {
  [[ -x $1/initdb && -x $1/pg_ctl && -x $1/postgres ]] &&
    [[ $("$1/postgres" --version) =~ \)\ ([0-9]+) ]] && ((BASH_REMATCH[1] >= 14))
}

# Looks where the throwaway server does, and prints the first directory that holds a supported version.
find_postgres() {
  local bin
  while read -r bin; do
    is_supported_server "$bin" && echo "$bin" && return
  done < <(
    tr : '\n' <<<"$PATH"
    pg_config --bindir 2>/dev/null || true
    printf '%s\n' /usr/lib/postgresql/*/bin {/opt/homebrew,/usr/local,/home/linuxbrew/.linuxbrew}/opt/postgresql@*/bin |
      sort -r
  )
  return 1
}

need_postgres() {
  if [[ -z ${PGSWEEP_PG_BIN:-} ]] && ! PGSWEEP_PG_BIN=$(find_postgres); then
    install_package "PostgreSQL 14 or newer" postgresql postgresql@18
    PGSWEEP_PG_BIN=$(find_postgres) ||
      fail "this system's PostgreSQL package is older than 14; set PGSWEEP_PG_BIN to a newer server's bin directory"
  fi
  is_supported_server "$PGSWEEP_PG_BIN" ||
    fail "$PGSWEEP_PG_BIN does not hold the initdb, pg_ctl and postgres of PostgreSQL 14 or newer"
  export PGSWEEP_PG_BIN
}

# is_server_of MAJOR_VERSION BIN
is_server_of() {
  is_supported_server "$2" && [[ $("$2/postgres" --version) =~ \)\ ${1}([^0-9]|$) ]]
}

# Prints the bin directory of this major version, or returns 1 where it cannot be had.
need_server_of() {
  local bin prefix=${XDG_CACHE_HOME:-${HOME:-/tmp}/.cache}/pgsweep/postgresql-$1
  # Under root the server runs as another user, who cannot enter root's home.
  [[ $EUID -ne 0 ]] || prefix=/var/cache/pgsweep/postgresql-$1
  for bin in "/usr/lib/postgresql/$1" "/usr/pgsql-$1" \
    {/opt/homebrew,/usr/local,/home/linuxbrew/.linuxbrew}"/opt/postgresql@$1" "$prefix"; do
    is_server_of "$1" "$bin/bin" && echo "$bin/bin" && return
  done
  have micromamba || return 1
  say "PostgreSQL $1 is missing; installing it in $prefix with micromamba"
  micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "postgresql=$1" >&2 &&
    is_server_of "$1" "$prefix/bin" && echo "$prefix/bin"
}

need_chromium() {
  local name
  for name in "${PGSWEEP_CHROMIUM:-chromium}" chromium-browser google-chrome; do
    have "$name" && export PGSWEEP_CHROMIUM=$name && return
  done
  install_package Chromium chromium chromium
  export PGSWEEP_CHROMIUM=chromium
}

need_promtool() {
  have promtool || install_package promtool prometheus prometheus
  # Newer distributions package it apart from the server.
  have promtool || install_package promtool promtool prometheus
}

need_sidekiq() {
  have redis-server || install_package Redis redis-server redis
  ruby -rsidekiq -e '' &>/dev/null || install_package "Ruby's Sidekiq" ruby-sidekiq ruby
  ruby -rsidekiq -e '' &>/dev/null || fail "Ruby cannot load Sidekiq; run gem install sidekiq, then try again"
}

need_venv() {
  python3 -c 'import ensurepip' &>/dev/null || install_package "Python's venv" python3-venv python
}

need_npm() {
  have npm || install_package npm npm node
}

need_maturin() {
  local venv=${XDG_CACHE_HOME:-$HOME/.cache}/pgsweep/maturin
  # OpenSSL's own build takes these.
  have make || install_package make make make
  perl -MFindBin -e '' &>/dev/null || install_package Perl perl perl
  if [[ ! -x $venv/bin/maturin ]]; then
    need_venv
    say "maturin is missing; installing it in $venv with: pip install maturin[zig]"
    python3 -m venv "$venv" && "$venv/bin/pip" install --quiet 'maturin[zig]>=1.9,<2' >&2
  fi
  PATH="$venv/bin:$PATH"
}

# Debian has no package of it, so this one returns 1 where it cannot be had.
need_helm() {
  local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/pgsweep/helm
  PATH="$PATH:$prefix/bin"
  if ! have helm && have micromamba; then
    say "Helm is missing; installing it in $prefix with micromamba"
    micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge kubernetes-helm >&2 || fail "that failed"
  elif ! have helm && have brew; then
    say "Helm is missing; installing it with: brew install helm"
    brew install helm >&2 || fail "that failed"
  fi
  have helm
}

# A baseline of the benchmark, which looks for it in the same place.
need_pg_batch() {
  local venv=${XDG_CACHE_HOME:-$HOME/.cache}/pgsweep/pg-batch
  [[ ! -x $venv/bin/pg_batch ]] || return 0
  need_venv
  say "pg-batch is missing; installing it in $venv with: pip install pg-batch==1.1.1"
  python3 -m venv "$venv" && "$venv/bin/pip" install --quiet pg-batch==1.1.1 >&2
}

# For examples/django, whose test looks for it in the same place.
need_django() {
  local requirements=examples/django/requirements.txt
  DJANGO_VENV=${XDG_CACHE_HOME:-$HOME/.cache}/pgsweep/django
  # The copy is made last, so an install that was cut short, or is out of date, is done again.
  ! cmp -s "$requirements" "$DJANGO_VENV/requirements.txt" || return 0
  need_venv
  python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))' || fail "Django needs Python 3.10 or newer"
  say "Django is missing; installing it in $DJANGO_VENV with: pip install -r $requirements"
  python3 -m venv "$DJANGO_VENV" && "$DJANGO_VENV/bin/pip" install --quiet -r "$requirements" >&2 &&
    cp "$requirements" "$DJANGO_VENV/requirements.txt"
}
