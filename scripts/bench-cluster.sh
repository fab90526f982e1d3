# shellcheck shell=bash
# Sourced by the benchmarks that need a private PostgreSQL cluster and a Tailrace server. They define `fail` and
# `tailrace` first, and then work in a scratch directory.

bin=${TAILRACE_TEST_PG_BIN:-$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)}
[[ -x $bin/initdb ]] || fail "PostgreSQL is not installed: install it, or set TAILRACE_TEST_PG_BIN"
bin=$(realpath "$bin")

# Nothing in the caller's environment may point a client elsewhere.
unset "${!PG@}" "${!TAILRACE_@}"
work=$(mktemp -d) server= subscriber=
chmod 755 "$work"
mkdir "$work/pg"
cd "$work"

# PostgreSQL refuses to run as root.
as_owner=()
if ((EUID == 0)); then
  chown 65534:65534 pg
  as_owner=(setpriv --reuid 65534 --regid 65534 --clear-groups)
fi

clean_up() {
  for pid in $subscriber $server; do kill "$pid" 2>/dev/null && wait "$pid" || true; done
  "${as_owner[@]}" "$bin/pg_ctl" -D pg/data -m immediate stop &>/dev/null || true
  rm -rf "$work"
}
trap clean_up EXIT
trap 'exit 130' INT TERM

quietly() { "$@" >step.log 2>&1 || fail "$* failed: $(tail -n 20 step.log)"; }
sql() { "$bin/psql" -XqAt -v ON_ERROR_STOP=1 "$@"; }
now() { echo "${EPOCHREALTIME/./}"; }
median() { sort -n "$1.times" | awk '{ t[NR] = $1 } END { printf "%.0f", (t[int((NR + 1) / 2)] + t[int(NR / 2) + 1]) / 2 }'; }

# The arguments are lines of postgresql.conf.
start_cluster() {
  quietly "${as_owner[@]}" "$bin/initdb" -U postgres -A trust -E UTF8 --locale=C --no-sync pg/data
  printf '%s\n' "listen_addresses = '127.0.0.1'" "unix_socket_directories = ''" 'wal_level = logical' 'max_wal_size = 8GB' "$@" \
    >>pg/data/postgresql.conf
  # A port that is taken fails the start, and another is tried.
  for attempt in {1..10}; do
    port=$((15000 + RANDOM % 17000))
    "${as_owner[@]}" "$bin/pg_ctl" -D pg/data -l pg/log -o "-p $port" -w start &>/dev/null && break
    ((attempt < 10)) || fail "PostgreSQL did not start: $(tail -n 5 pg/log)"
  done
  export PGHOST=127.0.0.1 PGPORT=$port PGUSER=postgres PGDATABASE=postgres
}

start_tailrace() {
  "$tailrace" serve --data data --listen 127.0.0.1:0 &>server.log &
  server=$!
  for _ in {1..200}; do
    endpoint=$(grep -m 1 -oE '127\.0\.0\.1:[1-9][0-9]*' server.log) && break
    sleep 0.05
  done
  [[ $endpoint ]] || fail "the server did not start: $(<server.log)"
  export TAILRACE_ENDPOINT=$endpoint
}
