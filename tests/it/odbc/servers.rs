//! Databases on loopback, started on first use and shared by the tests.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;

use crate::support::installed;

/// Each script runs in a new folder, and cleans up once its stdin closes, as it does however the test process ends.
/// The servers' own zones and encodings are not the usual ones, so that nothing can depend on them.
const POSTGRES: &str = r#"
programs=$(ls -d /usr/lib/postgresql/*/bin | sort -V | tail -n 1)
owner=
if [ "$(id -u)" = 0 ]; then chown postgres .; owner="runuser -u postgres --"; fi
stop() { $owner "$programs/pg_ctl" -D data stop -m immediate; }
$owner "$programs/initdb" -D data -U postgres -A trust -E UTF8 --locale=C --no-sync
sed -i '1i host all guarded 127.0.0.1/32 scram-sha-256' data/pg_hba.conf
$owner "$programs/pg_ctl" -D data start -l log -o "-p $PORT -h 127.0.0.1 -k $PWD -F -c timezone=Asia/Kolkata \
    -c datestyle=German -c extra_float_digits=0 -c log_statement=all -c log_line_prefix=%d:"
"#;

const MARIADB: &str = r#"
PATH=$PATH:/usr/sbin
options="--no-defaults --datadir=$PWD/data --user=$(id -un) --innodb-log-file-size=16M --tmpdir=$PWD"
stop() { kill -9 "$server"; wait; }
mariadb-install-db $options --auth-root-authentication-method=normal --skip-test-db
mariadbd $options --port="$PORT" --bind-address=127.0.0.1 --socket="$PWD/socket" --skip-name-resolve \
    --default-time-zone=+05:30 --innodb-flush-log-at-trx-commit=0 --max-recursive-iterations=9999999 2> log &
server=$!
until mariadb --no-defaults --socket="$PWD/socket" -u root -e 'SELECT 1' 2> /dev/null; do
    kill -0 "$server" || { cat log >&2; exit 1; }
    sleep 0.1
done
"#;

/// It has no TLS, so that a relay can read what passes.
const MYSQL: &str = r#"
options="--no-defaults --datadir=$PWD/data --user=$(id -un) --innodb-redo-log-capacity=64M --tmpdir=$PWD \
    --innodb-doublewrite=OFF --innodb-flush-method=nosync --innodb-flush-log-at-trx-commit=0 --log-error=$PWD/log"
stop() { kill -9 "$server"; wait; }
"$mysqld" $options --initialize-insecure || { cat log >&2; exit 1; }
"$mysqld" $options --port="$PORT" --bind-address=127.0.0.1 --socket="$PWD/socket" --mysqlx=OFF --skip-log-bin \
    --tls-version= --default-time-zone=+05:30 --cte-max-recursion-depth=9999999 &
server=$!
until mariadb --no-defaults --socket="$PWD/socket" -u root -e 'SELECT 1' 2> /dev/null; do
    kill -0 "$server" || { cat log >&2; exit 1; }
    sleep 0.1
done
"#;

const VIRTUOSO: &str = r#"
printf '[Database]\nDatabaseFile=data\n[Parameters]\nServerPort=127.0.0.1:%s\nDisableUnixSocket=1\n' "$PORT" > virtuoso.ini
stop() { kill -9 "$server"; wait; }
virtuoso-t +foreground > log 2>&1 &
server=$!
until grep -qs 'Server online' log; do
    kill -0 "$server" || { cat log >&2; exit 1; }
    sleep 0.1
done
"#;

pub struct Server {
    pub port: u16,
    pub folder: String,
    /// Holds the script's stdin open.
    _script: Child,
}

pub fn postgres() -> &'static Server {
    static SERVER: OnceLock<Server> = OnceLock::new();
    SERVER.get_or_init(|| start(POSTGRES))
}

pub fn mariadb() -> &'static Server {
    static SERVER: OnceLock<Server> = OnceLock::new();
    SERVER.get_or_init(|| start(MARIADB))
}

pub fn mysql() -> &'static Server {
    static SERVER: OnceLock<Server> = OnceLock::new();
    SERVER.get_or_init(|| start(&format!("mysqld='{}'{MYSQL}", installed("mysql/bin/mysqld").display())))
}

pub fn virtuoso() -> &'static Server {
    static SERVER: OnceLock<Server> = OnceLock::new();
    SERVER.get_or_init(|| start(VIRTUOSO))
}

fn start(script: &str) -> Server {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let script = format!(
        r#"set -e
        folder=$(mktemp -d)
        cd "$folder"
        trap 'set +e; stop > /dev/null 2>&1; cd /; rm -rf "$folder"' EXIT
        trap exit HUP INT TERM
        {{ {script} }} > /dev/null < /dev/null
        echo "$folder"
        exec > /dev/null 2>&1
        cat"#
    );
    let mut command = Command::new("sh");
    command.args(["-c", &script]).env("PORT", port.to_string()).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut script = command.spawn().unwrap();
    let folder = BufReader::new(script.stdout.take().unwrap()).lines().next();
    Server { port, folder: folder.expect("the database did not start: run scripts/setup").unwrap(), _script: script }
}
