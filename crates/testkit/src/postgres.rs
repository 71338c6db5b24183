use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, Weak};

use tempfile::TempDir;

use crate::{Certificates, Process, eventually, free_port, program};

/// PostgreSQL and PgBouncer refuse to run as root.
const NOBODY: u32 = 65_534;
const SCRAM: &str = "scram-sha-256";
const HOSTS: &str = "local all admin trust\nlocal all all scram-sha-256\n\
    hostssl all by_certificate 127.0.0.1/32 cert map=clients\nhost all all 127.0.0.1/32 scram-sha-256\n";

/// One PostgreSQL server. It has the empty database `shop`, which the ordinary role `app` owns.
pub struct Postgres {
    pub port: u16,
    /// How its clients log in, in the words of PgBouncer.
    login: &'static str,
    process: Process,
    folder: TempDir,
}

impl Postgres {
    /// The password of `app`, and how a URL writes it.
    pub const PASSWORD: [&str; 2] = ["hunter2 @/:#?%é", "hunter2%20%40%2F%3A%23%3F%25%C3%A9"];

    pub fn start() -> Self {
        Self::with("", &[])
    }

    /// A server that the tests which run at the same time have in common. Its logins are plain, since SCRAM is
    /// slow in a debug build.
    pub fn shared() -> Arc<Self> {
        static RUNNING: Mutex<Weak<Postgres>> = Mutex::new(Weak::new());
        let mut running = RUNNING.lock().unwrap();
        let start = || {
            let hosts = ("pg_hba.conf", HOSTS.replace(SCRAM, "password").into());
            let mut server = Self::with("fsync = off", &[hosts]);
            server.login = "plain";
            Arc::new(server)
        };
        let server = running.upgrade().unwrap_or_else(start);
        *running = Arc::downgrade(&server);
        server
    }

    pub fn replica() -> Self {
        Self::with("", &[("standby.signal", Vec::new())])
    }

    /// The role `by_certificate` logs in with a [client certificate](Certificates::client).
    pub fn with_tls(certificates: &Certificates) -> Self {
        let read = |file| fs::read(file).unwrap();
        let files = [
            ("server.crt", read(&certificates.certificate)),
            ("server.key", read(&certificates.key)),
            ("ca.crt", read(&certificates.ca)),
            ("pg_ident.conf", b"clients client by_certificate\n".into()),
        ];
        Self::with("ssl = on\nssl_ca_file = 'ca.crt'", &files)
    }

    /// `settings` are lines of its configuration, and `files` go into its data folder.
    pub fn with(settings: &str, files: &[(&str, Vec<u8>)]) -> Self {
        let (folder, port) = (own_folder(), free_port());
        succeed(Command::new("cp").arg("-a").arg(template().join(".")).arg(folder.path()));
        let settings = format!(
            "listen_addresses = '127.0.0.1'\nport = {port}\nunix_socket_directories = '{}'\n\
             dynamic_shared_memory_type = mmap\n{settings}\n",
            folder.path().display()
        );
        let own = [("postgresql.auto.conf", settings.into()), ("pg_hba.conf", HOSTS.into())];
        own.iter().chain(files).for_each(|(name, bytes)| put(&folder.path().join(name), bytes));
        Self { port, login: SCRAM, process: launch(folder.path(), port), folder }
    }

    pub fn url(&self) -> String {
        Self::url_at(self.port)
    }

    /// The URL for a relay or a pooler.
    pub fn url_at(port: u16) -> String {
        format!("postgres://app:{}@127.0.0.1:{port}/shop", Self::PASSWORD[1])
    }

    /// Where its socket is.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// `psql` as the administrator, in `shop`. It prints `|` between the columns.
    pub fn psql(&self) -> Command {
        psql(self.folder(), self.port, "shop")
    }

    #[track_caller]
    pub fn query(&self, sql: &str) -> String {
        succeed(self.psql().args(["-c", sql]))
    }

    #[track_caller]
    pub fn number(&self, sql: &str) -> u64 {
        self.query(sql).parse().unwrap()
    }

    /// The SQL that makes the store's schema again, with its rows.
    pub fn dump(&self) -> String {
        let mut command = Command::new(server_program("pg_dump"));
        command.args([
            "--inserts",
            "--schema=weirgate",
            "-U",
            "admin",
            "-p",
            &self.port.to_string(),
            "-h",
        ]);
        let dump = succeed(command.arg(self.folder()).arg("shop"));
        let statements =
            dump.lines().filter(|line| !line.starts_with(['-', '\\']) && !line.is_empty());
        Vec::from_iter(statements).join("\n")
    }

    /// Sends a signal to the server and to each of its processes.
    pub fn signal(&self, name: &str) {
        // A stopped server starts no more of them.
        self.process.signal("STOP");
        let id = self.process.id();
        let children = fs::read_to_string(format!("/proc/{id}/task/{id}/children")).unwrap();
        // A child may have ended since.
        _ = Command::new("sh").args(["-c", &format!("kill -{name} {children} {id}")]).output();
        if name == "KILL" {
            let is_gone = |child| fs::read_link(format!("/proc/{child}/exe")).is_err();
            eventually("its processes have ended", || children.split_whitespace().all(is_gone));
        }
    }

    /// Ends all its processes at once, as a crash does.
    pub fn kill(&mut self) {
        if self.process.is_running() {
            self.signal("KILL");
            self.process.wait();
        }
    }

    /// Kills the server if it runs, and starts it again.
    pub fn restart(&mut self) {
        self.kill();
        self.process = launch(self.folder(), self.port);
    }
}

/// Unlike a kill, this frees its shared memory.
impl Drop for Postgres {
    fn drop(&mut self) {
        if self.process.is_running() {
            self.signal("CONT");
            self.process.signal("QUIT");
            self.process.wait();
        }
    }
}

/// PgBouncer in transaction mode, with fewer connections to the server than it has clients.
pub struct PgBouncer {
    pub port: u16,
    _process: Process,
    _folder: TempDir,
}

impl PgBouncer {
    pub fn start(server: &Postgres) -> Self {
        let (folder, port) = (own_folder(), free_port());
        let settings = format!(
            "[databases]\nshop = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
             unix_socket_dir =\nauth_type = {}\nauth_file = users\npool_mode = transaction\n\
             default_pool_size = 2\nserver_round_robin = 1\nserver_login_retry = 1\n",
            server.port, server.login
        );
        put(&folder.path().join("ini"), settings.as_bytes());
        put(
            &folder.path().join("users"),
            format!("\"app\" \"{}\"\n", Postgres::PASSWORD[0]).as_bytes(),
        );
        let mut command = unprivileged(&program(&["pgbouncer"]), folder.path());
        Self { port, _process: Process::serving(command.arg("ini"), port), _folder: folder }
    }

    pub fn url(&self) -> String {
        Postgres::url_at(self.port)
    }
}

fn launch(folder: &Path, port: u16) -> Process {
    let mut command = unprivileged(&server_program("postgres"), folder);
    let process = Process::serving(command.arg("-D").arg(folder), port);
    let responds =
        || psql(folder, port, "postgres").args(["-c", "SELECT"]).output().unwrap().status.success();
    eventually("the server responds", responds);
    process
}

fn psql(folder: &Path, port: u16, database: &str) -> Command {
    let mut command = Command::new(server_program("psql"));
    command.args([
        "-XAtq",
        "-v",
        "ON_ERROR_STOP=1",
        "-U",
        "admin",
        "-d",
        database,
        "-p",
        &port.to_string(),
        "-h",
    ]);
    command.arg(folder).env("PGCLIENTENCODING", "UTF8");
    command
}

/// A data folder to copy, since `initdb` takes a second.
fn template() -> PathBuf {
    let initdb = server_program("initdb");
    let build = fs::metadata(&initdb).unwrap().mtime();
    let template = std::env::temp_dir().join(format!("weirgate-test-postgres-{}-{build}", user()));
    let lock = File::create(template.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    if !template.join("PG_VERSION").exists() {
        let folder = own_folder();
        let arguments =
            ["--no-sync", "--encoding=UTF8", "--locale=C", "--auth=trust", "--username=admin", "."];
        succeed(unprivileged(&initdb, folder.path()).args(arguments));
        let sql = format!(
            "SET password_encryption = 'scram-sha-256'\nCREATE ROLE app LOGIN PASSWORD '{}'\n\
             CREATE ROLE by_certificate LOGIN IN ROLE app\nCREATE DATABASE shop OWNER app\n",
            Postgres::PASSWORD[0]
        );
        put(&folder.path().join("setup.sql"), sql.as_bytes());
        let mut setup = unprivileged(&server_program("postgres"), folder.path());
        let input = File::open(folder.path().join("setup.sql")).unwrap();
        succeed(
            setup
                .args(["--single", "-F", "-D", ".", "-c", "exit_on_error=on", "postgres"])
                .stdin(input),
        );
        _ = fs::remove_dir_all(&template);
        fs::rename(folder.keep(), &template).unwrap();
    }
    template
}

/// Debian keeps the server's programs off the path.
fn server_program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let folders =
        versions.map(|version| version.path().join("bin")).filter(|it| it.join("initdb").exists());
    folders.max().map_or_else(|| program(&[name]), |folder| folder.join(name))
}

fn user() -> u32 {
    fs::metadata("/proc/self").unwrap().uid()
}

fn give_away(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    chown(path, (user() == 0).then_some(NOBODY), None).unwrap();
}

fn own_folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    give_away(folder.path(), 0o700);
    folder
}

fn put(file: &Path, bytes: &[u8]) {
    fs::write(file, bytes).unwrap();
    give_away(file, 0o600);
}

fn unprivileged(program: &Path, folder: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(folder);
    if user() == 0 {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

#[track_caller]
fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim_end().into()
}
