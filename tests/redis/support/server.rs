//! A server process that lives as long as its handle.

use std::fs;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr, TcpStream, UdpSocket};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use tempfile::TempDir;
use tokio::net::TcpSocket;

fn program() -> String {
    std::env::var("RATECELL_REDIS_SERVER").unwrap_or_else(|_| "redis-server".to_owned())
}

/// Whether there is a server with all the commands that the tests use.
pub fn has_server() -> bool {
    is_installed(&program(), "--version", "v=", 7)
}

/// Whether `program flag` prints `label` and then a major version of at least `least`.
/// If not, the calling test is named as left out, or fails if it is required.
pub fn is_installed(program: &str, flag: &str, label: &str, least: u32) -> bool {
    let version = Command::new(program).arg(flag).output().ok().and_then(|output| {
        let text = String::from_utf8(output.stdout).ok()?;
        text.split_once(label)?.1.split('.').next()?.parse::<u32>().ok()
    });
    if version >= Some(least) {
        return true;
    }
    let lack = format!("{program} {least} or later is not installed");
    let is_required = std::env::var("RATECELL_REQUIRE_REDIS").is_ok_and(|value| value == "1");
    assert!(!is_required, "RATECELL_REQUIRE_REDIS=1, but {lack}");
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    // Not `eprintln!`, whose output a passing test would swallow.
    let _ = std::io::stderr().write_all(format!("left out {test}: {lack}\n").as_bytes());
    false
}

/// A port that no other test gets, in this process or another. It is below the range that outgoing
/// connections use, so it stays free while its server is down.
pub fn free_port() -> u16 {
    // The UDP port of the same number is the claim, and is held until the process ends.
    static CLAIMS: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());
    let claim = |port: u16| {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let claim = UdpSocket::bind(address).ok()?;
        // Not a listener: a child that another thread is starting would hold that for a moment.
        let trial = TcpSocket::new_v4().unwrap();
        trial.set_reuseaddr(true).unwrap();
        trial.bind(address).ok()?;
        CLAIMS.lock().unwrap().push(claim);
        Some(port)
    };
    (10_000..32_768).find_map(claim).expect("no free port")
}

pub struct Server {
    pub port: u16,
    directory: TempDir,
    is_sentinel: bool,
    child: Option<Child>,
}

impl Server {
    pub fn start() -> Self {
        Self::with("")
    }

    /// `settings` are lines of redis.conf.
    pub fn with(settings: &str) -> Self {
        Self::launch(&format!("save \"\"\nrepl-diskless-sync-delay 0\n{settings}"), false)
    }

    pub fn sentinel(settings: &str) -> Self {
        Self::launch(settings, true)
    }

    fn launch(settings: &str, is_sentinel: bool) -> Self {
        let mut server = Self {
            port: free_port(),
            directory: TempDir::new().unwrap(),
            is_sentinel,
            child: None,
        };
        let config = format!("bind 127.0.0.1\nport {}\nlogfile log\n{settings}\n", server.port);
        fs::write(server.file("config"), config).unwrap();
        server.restart();
        server
    }

    pub fn restart(&mut self) {
        self.kill();
        let mut command = Command::new(program());
        command.arg(self.file("config")).args(self.is_sentinel.then_some("--sentinel"));
        let child = self
            .child
            .insert(command.current_dir(&self.directory).stdin(Stdio::null()).spawn().unwrap());
        let (log, began) = (self.directory.path().join("log"), Instant::now());
        let log = || fs::read_to_string(&log).unwrap_or_default();
        // The server writes its id to the log once it holds the port, so no other one is reached.
        let signs = ["Ready to accept", "Sentinel ID is"];
        let own = format!("{}:", child.id());
        let is_ready =
            |line: &str| line.starts_with(&own) && signs.iter().any(|sign| line.contains(sign));
        while !log().lines().any(is_ready) {
            let is_running = child.try_wait().unwrap().is_none();
            assert!(
                is_running && began.elapsed() < Duration::from_secs(30),
                "no server:\n{}",
                log()
            );
            std::thread::sleep(Duration::from_millis(2));
        }
        TcpStream::connect(("127.0.0.1", self.port)).unwrap();
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    /// Stops the process with its sockets open.
    pub fn stall(&self) {
        self.signal("STOP");
    }

    pub fn resume(&self) {
        self.signal("CONT");
    }

    fn signal(&self, name: &str) {
        let script = format!("kill -s {name} {}", self.child.as_ref().unwrap().id());
        assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn admin(&self) -> redis::Connection {
        redis::Client::open(self.url()).unwrap().get_connection().unwrap()
    }

    /// Runs a command whose words are separated by spaces.
    #[track_caller]
    pub fn query<T: redis::FromRedisValue>(&self, line: &str) -> T {
        let mut command = redis::Cmd::new();
        command.arg(line.split(' ').collect::<Vec<_>>());
        let attempt = || command.query(&mut redis::Client::open(self.url())?);
        match attempt() {
            // A sentinel closes every client's connection when it changes a server's role.
            Err(error) if error.is_io_error() => attempt().unwrap(),
            reply => reply.unwrap(),
        }
    }

    #[track_caller]
    pub fn run(&self, line: &str) {
        self.query::<()>(line);
    }

    pub fn says(&self, line: &str, text: &str) -> bool {
        self.query::<String>(line).contains(text)
    }

    /// How many times a script has been run by its hash.
    pub fn script_runs(&self) -> u64 {
        let statistics: String = self.query("INFO commandstats");
        let calls = statistics.split("cmdstat_evalsha:calls=").nth(1);
        calls.map_or(0, |calls| calls.split(',').next().unwrap().parse().unwrap())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
