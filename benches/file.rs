//! Tables in files: `cargo bench --features config,file,redis --bench file`.
//!
//! Words after `--` pick sections: checks, saving, directory, servers. The servers are `redis-server` and `nginx`
//! (or the program that `RATECELL_NGINX` names), started here on loopback. One that is not installed is
//! left out.

#[allow(dead_code)]
#[path = "../tests/redis/support/server.rs"]
mod server;

use std::hint::black_box;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use ratecell::policy::{Policy, PolicyConfig};
use ratecell::redis::Redis;
use ratecell::{Key, Limiter, Quota};
use tempfile::TempDir;

const ROUNDS: usize = 11;
const CHECKS: usize = 1_000_000;
const MILLION: u64 = 1_000_000;
/// Allows every check, and keeps each key in debt throughout.
const ROOMY: Quota = Quota::per_day(100).burst(200_000);

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn seconds(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

fn in_memory() -> TempDir {
    tempfile::tempdir_in("/dev/shm").expect("a tmpfs at /dev/shm")
}

#[inline(never)]
fn nanos_a_check(limiter: &Limiter, keys: &[impl Key]) -> f64 {
    let mut allowed = 0;
    let time = seconds(|| {
        for _ in 0..CHECKS / keys.len() {
            allowed += keys.iter().filter(|&key| limiter.check(key).is_allowed()).count();
        }
    });
    assert_eq!(allowed, CHECKS);
    time * 1e9 / CHECKS as f64
}

fn heap_and_mapped<K: Key>(name: &str, count: u64, key: fn(u64) -> K) {
    let (directory, builder) = (in_memory(), Limiter::builder(ROOMY, count as usize));
    let builders = [builder.clone(), builder.mapped(directory.path().join("table"))];
    let limiters = builders.map(|builder| builder.build().unwrap());
    let keys: Vec<_> = (0..count).map(key).collect();
    let round = || limiters.each_ref().map(|limiter| nanos_a_check(limiter, &keys));
    round();
    let rounds: Vec<_> = (0..ROUNDS).map(|_| round()).collect();
    let figure = |pick: fn(&[f64; 2]) -> f64| median(rounds.iter().map(pick).collect());
    let (heap, mapped, ratio) =
        (figure(|it| it[0]), figure(|it| it[1]), figure(|it| it[1] / it[0]));
    println!("| {count} {name} | {heap:.1} | {mapped:.1} | **{ratio:.2}** |");
}

fn checks() {
    println!("\n| Keys | Heap, ns | Mapped, ns | Ratio |\n|---|--:|--:|--:|");
    for count in [1_000, MILLION] {
        heap_and_mapped("integers", count, |index| index);
        heap_and_mapped("strings of 32 bytes", count, |index| format!("api-key-{index:024}"));
    }
}

fn saving() {
    println!("\n| A million keys in debt | Save, s | Load, s | File, MB |\n|---|--:|--:|--:|");
    let on_disk = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    for (name, directory) in [("on a disk", on_disk), ("on a tmpfs", in_memory())] {
        let path = directory.path().join("saved");
        let builder = Limiter::builder(ROOMY, MILLION as usize).saved_in(&path);
        let limiter = builder.clone().build().unwrap();
        assert!((0..MILLION).all(|key| limiter.check(key).is_allowed()));
        let save = median((0..5).map(|_| seconds(|| limiter.save().unwrap())).collect());
        let load = |_| {
            let mut loaded = None;
            let time = seconds(|| loaded = builder.clone().build().ok());
            assert_eq!(loaded.unwrap().keys_in_debt(), MILLION as usize);
            time
        };
        let (load, size) = (median((0..5).map(load).collect()), path.metadata().unwrap().len());
        println!("| {name} | {save:.3} | {load:.3} | {} |", size / MILLION);
    }
}

/// Each limit is one client's own.
fn directory() {
    println!(
        "\n| Limits | First start, s | Restart, s | Another quota, s | Another algorithm, s | Descriptors |"
    );
    println!("|---|--:|--:|--:|--:|--:|");
    let descriptors = || std::fs::read_dir("/dev/fd").unwrap().count();
    let on_disk = || tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let in_memory: fn() -> TempDir = in_memory;
    for (limits, place, make) in
        [(5_000, "tmpfs", in_memory), (20_000, "tmpfs", in_memory), (20_000, "disk", on_disk)]
    {
        let config = |limit: &str| {
            let own = (1..limits).map(|client| format!("clients.c{client} = {{ {limit} }}\n"));
            PolicyConfig::from_toml(&(String::from_iter(own) + "tiers.free.quota = '1/s'")).unwrap()
        };
        let versions = [
            "quota = '9/h'",
            "quota = '9/h'",
            "quota = '5/h'",
            "quota = '5/h', algorithm = 'fixed-window'",
        ];
        let mut taken = 0;
        let mut round = || {
            let directory = make();
            versions.map(config).map(|config| {
                let (before, mut started) = (descriptors(), None);
                let time = seconds(|| {
                    started =
                        Some(Policy::builder(config).mapped_in(directory.path()).build().unwrap())
                });
                taken = taken.max(descriptors() - before);
                time
            })
        };
        let rounds = [(); 3].map(|()| round());
        let times = [0, 1, 2, 3]
            .map(|at| format!("{:.2}", median(rounds.iter().map(|it| it[at]).collect())));
        println!("| {limits} on a {place} | {} | {taken} |", times.join(" | "));
    }
}

/// One caller, who waits for each answer as the caller of a check does.
async fn nanos_through_redis(keys: &[String]) -> f64 {
    let server = server::Server::start();
    let redis = Redis::connect(&server.url()).await.unwrap();
    let (limiter, mut rounds) = (redis.limiter("file", ROOMY).build().unwrap(), Vec::new());
    for _ in 0..ROUNDS {
        let began = Instant::now();
        for key in keys {
            assert!(limiter.check(key).await.is_allowed());
        }
        rounds.push(began.elapsed().as_secs_f64() * 1e9 / keys.len() as f64);
    }
    median(rounds)
}

/// One limit is lost in the noise of a request, so a request passes this many.
const ZONES: usize = 16;

struct Nginx {
    process: Child,
    stream: Option<TcpStream>,
    _directory: TempDir,
}

impl Drop for Nginx {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

impl Nginx {
    fn start() -> Option<Self> {
        let (directory, port) = (in_memory(), server::free_port());
        let each = |line: fn(usize) -> String| String::from_iter((0..ZONES).map(line));
        let zones = each(|n| format!("limit_req_zone $arg_k zone=z{n}:1m rate=1r/m;"));
        let limits = each(|n| format!("limit_req zone=z{n} burst=200000 nodelay;"));
        let paths = ["client_body", "fastcgi", "proxy", "scgi", "uwsgi"];
        let paths = String::from_iter(paths.map(|name| format!("{name}_temp_path .;")));
        let config = format!(
            "daemon off; master_process off; pid pid; lock_file lock; events {{}}
            http {{ access_log off; keepalive_requests 100000000; {paths} {zones}
                server {{ listen 127.0.0.1:{port};
                    location /free {{ empty_gif; }} location /held {{ {limits} empty_gif; }} }} }}"
        );
        std::fs::write(directory.path().join("config"), config).unwrap();
        let mut command = Command::new(std::env::var("RATECELL_NGINX").unwrap_or("nginx".into()));
        command.args(["-e", "stderr", "-c", "config", "-p"]).arg(directory.path());
        let (process, pid_file) = (command.spawn().ok()?, directory.path().join("pid"));
        let mut nginx = Self { process, stream: None, _directory: directory };
        // It writes this once it holds the port, so no other server is reached.
        while !pid_file.exists() {
            assert!(nginx.process.try_wait().unwrap().is_none(), "nginx did not start");
            std::thread::sleep(Duration::from_millis(10));
        }
        nginx.stream = Some(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap());
        Some(nginx)
    }

    /// Sends a request for each key, a hundred at a time, and returns the nanoseconds for one.
    fn nanos_a_request(&mut self, location: &str, keys: &[String]) -> f64 {
        let (stream, mut buffer) = (self.stream.as_mut().unwrap(), vec![0; 1 << 16]);
        let request = |key| format!("HEAD /{location}?k={key} HTTP/1.1\r\nHost: a\r\n\r\n");
        let batches: Vec<String> =
            keys.chunks(100).map(|it| it.iter().map(request).collect()).collect();
        let time = seconds(|| {
            for batch in &batches {
                stream.write_all(batch.as_bytes()).unwrap();
                let mut answers = String::new();
                while !answers.ends_with("\r\n\r\n") || answers.matches("HTTP/1.1 ").count() < 100 {
                    let length = stream.read(&mut buffer).unwrap();
                    assert!(length > 0, "nginx hung up");
                    answers += str::from_utf8(&buffer[..length]).unwrap();
                }
                assert_eq!(answers.matches("HTTP/1.1 200").count(), 100);
            }
        });
        time * 1e9 / keys.len() as f64
    }
}

fn servers() {
    println!("\n| 1,000 strings of 32 bytes, one caller | A decision, ns |\n|---|--:|");
    let keys: Vec<_> = (0..1_000).map(|index| format!("api-key-{index:024}")).collect();
    let directory = in_memory();
    let mapped = Limiter::builder(ROOMY, keys.len()).mapped(directory.path().join("table"));
    let mapped = mapped.build().unwrap();
    let time = median((0..ROUNDS).map(|_| nanos_a_check(black_box(&mapped), &keys)).collect());
    println!("| a mapped file | {time:.0} |");
    match Nginx::start() {
        Some(mut nginx) => {
            let added = |_| {
                let [free, held] = ["free", "held"].map(|at| nginx.nanos_a_request(at, &keys));
                (held - free) / ZONES as f64
            };
            let time = median((0..10 * ROUNDS).map(added).collect());
            println!("| what one `limit_req` adds to a request in nginx | {time:.0} |");
        }
        None => eprintln!("left out nginx, which is not installed"),
    }
    if server::has_server() {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        println!("| Redis on loopback | {:.0} |", runtime.block_on(nanos_through_redis(&keys)));
    }
}

fn main() {
    // `cargo bench` passes options of its own.
    let wanted: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let sections: [(&str, fn()); 4] =
        [("checks", checks), ("saving", saving), ("directory", directory), ("servers", servers)];
    for (name, section) in sections {
        if wanted.is_empty() || wanted.iter().any(|it| it == name) {
            section();
        }
    }
}
