# shellcheck shell=bash
# Sourced by the other scripts. Each need_* function installs one thing, unless it is there already. System packages
# come from apt, Rust goes to ~/.cargo, and everything else to ./.tools, except that root's PostgreSQL goes to /opt.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
tools=$PWD/.tools
export PATH="$tools/venv/bin:$tools/bin:${CARGO_HOME:-$HOME/.cargo}/bin:$PATH"

have() { command -v "$1" >/dev/null; }
say() { echo "==> $*" >&2; }
fail() { echo "error: $*" >&2; exit 1; }

# Fails, so that the caller can try another way, without apt or the right to use it.
apt_install() {
    local as_root=()
    have apt-get || return 1
    if [ "$(id -u)" != 0 ]; then
        have sudo && { sudo -n true 2>/dev/null || { [ -t 0 ] && sudo -v; }; } || return 1
        as_root=(sudo)
    fi
    say "Installing $* with apt"
    "${as_root[@]}" apt-get update -qq || true
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" >/dev/null
}

# conda_install PACKAGE [PROGRAM...] installs into .tools/PACKAGE, and links the programs into .tools/bin.
conda_install() {
    local package=$1 program
    have micromamba || return 1
    say "Installing $package from conda-forge"
    micromamba create --quiet --yes --override-channels -c conda-forge -p "$tools/$package" "$package" >&2 || return 1
    mkdir -p "$tools/bin"
    for program in "${@:2}"; do
        ln -sf "$tools/$package/bin/$program" "$tools/bin/$program"
    done
}

go_install() {
    have go || apt_install golang-go ca-certificates || return 1
    say "Building $1"
    GOBIN=$tools/bin go install "$1"
}

need_c_compiler() {
    have cc || apt_install build-essential || conda_install c-compiler cc ||
        fail "cannot install a C compiler. As root, run: apt-get install build-essential"
}

need_openssl() {
    pkg-config --exists openssl 2>/dev/null || apt_install pkg-config libssl-dev ||
        fail "cannot install OpenSSL's headers. As root, run: apt-get install pkg-config libssl-dev"
}

rust_is_at_least() {
    local found
    found=$(rustc --version 2>/dev/null | cut -d' ' -f2)
    have cargo && [ -n "$found" ] && printf '%s\n' "$1" "$found" | sort --check=quiet --version-sort
}

need_rust() {
    local wanted
    wanted=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
    need_c_compiler
    need_openssl
    rust_is_at_least "$wanted" && return
    say "Installing Rust $wanted"
    if have rustup; then
        rustup toolchain install --profile minimal --no-self-update "$wanted"
    else
        have curl || apt_install curl ca-certificates || fail "cannot install curl, which fetches Rust. Install either"
        curl --proto '=https' --tlsv1.2 -sSf https://sh.rustup.rs |
            sh -s -- -y --no-modify-path --profile minimal --default-toolchain "$wanted"
    fi
    # For these scripts only: the user's default toolchain stays as it is.
    export RUSTUP_TOOLCHAIN=$wanted
    hash -r
}

need_rust_linters() {
    { cargo fmt --version && cargo clippy --version; } >/dev/null 2>&1 || rustup component add rustfmt clippy
}

# Times with a region, such as Europe/Paris, get their offset from the system's zone database.
need_time_zones() {
    [ -e /usr/share/zoneinfo/Europe/Paris ] || apt_install tzdata ||
        fail "cannot install the time zone database. As root, run: apt-get install tzdata"
}

need_grpcurl() {
    # The last release that the Go of Debian 12 can build.
    have grpcurl || conda_install grpcurl grpcurl || go_install github.com/fullstorydev/grpcurl/cmd/grpcurl@v1.8.9 ||
        fail "cannot install grpcurl. Put it, micromamba or go on PATH"
}

need_buf() {
    have buf || conda_install buf buf || go_install github.com/bufbuild/buf/cmd/buf@v1.50.0 ||
        fail "cannot install buf. Put it, micromamba or Go 1.22 or later on PATH"
}

# Debian keeps the server's programs off PATH.
find_postgres() {
    local dir
    have initdb && return
    dir=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort --version-sort | tail -n 1)
    [ -x "$dir/initdb" ] || dir=$tools/postgresql/bin
    [ -x "$dir/initdb" ] && export PATH="$PATH:$dir"
}

need_postgres() {
    find_postgres && return
    # As root the tests run the server as another user, who may not be able to enter this checkout.
    { apt_install postgresql || conda_install postgresql; } && find_postgres ||
        fail "cannot install PostgreSQL. As root, run: apt-get install postgresql"
}

# need_postgres_version MAJOR, for the tests that ask for that version. tests/it/postgres/cluster.rs looks in the same
# places.
need_postgres_version() {
    local major=$1 prefix=$tools/pg$1
    # As root the tests run the server as another user, who may not be able to enter this checkout.
    [ "$(id -u)" != 0 ] || prefix=/opt/pg$major
    [ -x "/usr/lib/postgresql/$major/bin/initdb" ] || [ -x "/opt/pg$major/bin/initdb" ] || [ -x "$prefix/bin/initdb" ] && return
    apt-cache show "postgresql-$major" &>/dev/null && apt_install "postgresql-$major" && return
    say "Installing PostgreSQL $major from conda-forge"
    have micromamba &&
        micromamba create --quiet --yes --always-copy --override-channels -c conda-forge -p "$prefix" "postgresql=$major" >&2 &&
        chmod -R a+rX "$prefix" ||
        fail "cannot install PostgreSQL $major. Put micromamba on PATH, or install postgresql-$major from apt.postgresql.org"
}

# librdkafka, which `--features kafka` builds from source.
need_kafka_client() {
    { have make && have c++ && pkg-config --exists openssl; } 2>/dev/null ||
        apt_install build-essential pkg-config libssl-dev ||
        fail "cannot install what librdkafka needs. As root, run: apt-get install build-essential pkg-config libssl-dev"
}

java_is_at_least() {
    local found
    found=$(javac -version 2>&1 | sed -n 's/^javac \([0-9]*\).*/\1/p')
    [ "${found:-0}" -ge "$1" ]
}

# maven_fetch NAME POM puts the jars that POM names in .tools/NAME.
maven_fetch() {
    cmp -s "$2" "$tools/$1/pom.xml" && return
    have mvn || apt_install maven || conda_install maven mvn ||
        fail "cannot install Maven. As root, run: apt-get install maven"
    say "Fetching $1 with Maven"
    rm -rf "${tools:?}/$1"
    mvn --quiet --batch-mode --file "$2" dependency:copy-dependencies -DoutputDirectory="$tools/$1" >&2
    cp "$2" "$tools/$1"
}

# A real broker, from Apache Kafka's own jars, and Debezium's engine to compare with.
need_kafka() {
    need_kafka_client
    java_is_at_least 17 || { apt_install default-jdk-headless && java_is_at_least 17; } ||
        conda_install openjdk java javac || fail "cannot install Java. Put a JDK 17 or later on PATH"
    hash -r
    maven_fetch kafka tests/it/kafka/pom.xml
    maven_fetch debezium tests/it/kafka/debezium/pom.xml
}

# The program of release 0.1.0, which tests/it/upgrade.rs upgrades from. build.rs has that test ignored where the
# history lacks the commit, as in a shallow clone.
need_released_program() (
    commit=3915504b3cf5db9b404b1824f6f237938953335f
    program=$tools/released/tailrace-0.1.0
    [ ! -x "$program" ] && git cat-file -e "$commit" 2>/dev/null || return 0
    say "Building release 0.1.0"
    target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
    source=$(mktemp -d)
    trap 'rm -rf "$source"' EXIT
    git archive "$commit" Cargo.toml Cargo.lock build.rs benches proto scripts src | tar -x -C "$source"
    # While our lock file has every crate of the release's at the same version, our manifest builds the same program
    # from the dependencies that the tests have compiled. Its own differs in features, and would compile them again.
    if ! grep '^checksum' "$source/Cargo.lock" | grep -qvxFf Cargo.lock; then
        cp Cargo.lock "$source"
        sed -e 's/^version = .*/version = "0.1.0"/' -e '/^\[dependencies\]/a rustls-native-certs = "0.8"' Cargo.toml \
            >"$source/Cargo.toml"
    fi
    # As an example it gets the tests' features, and does not replace target/debug/tailrace.
    mkdir "$source/examples"
    mv "$source/src/main.rs" "$source/examples/released.rs"
    CARGO_INCREMENTAL=0 cargo build --manifest-path "$source/Cargo.toml" --target-dir "$target" --features kafka --example released
    install -D "$target/debug/examples/released" "$program"
)

# Builds examples/go once, so that its test finds the modules fetched and compiled.
need_go_example() {
    need_buf
    go -C examples/go list -m &>/dev/null || conda_install go-nocgo go ||
        fail "cannot install Go. Put micromamba, or the Go that examples/go/go.mod names, on PATH"
    hash -r
    buf generate
    go -C examples/go build -buildvcs=false -o /dev/null
}

need_venv() {
    [ -x "$tools/venv/bin/pip" ] && return
    rm -rf "$tools/venv"
    hash -r
    python3 -c 'import ensurepip, venv' 2>/dev/null || apt_install python3 python3-venv || conda_install python python3 ||
        fail "cannot install Python. As root, run: apt-get install python3-venv"
    hash -r
    python3 -m venv "$tools/venv"
    hash -r
}

pip_install() {
    need_venv
    "$tools/venv/bin/pip" install --quiet --disable-pip-version-check "$@"
}
