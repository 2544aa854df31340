//! Managed servers and proxies. Each is a stand-in before `redis-server`, with the one difference
//! that its users report. Only twemproxy can also be tried as it is.

use futures_util::future::join_all;
use ratecell::redis::{Redis, RedisLimits};
use ratecell::{Algorithm, ManualClock};

use crate::cluster::cluster_of_one;
use crate::support::*;

/// Every algorithm, by the script's short path and its general one, alone and in company.
async fn works(url: &str) -> Redis {
    let clock = ManualClock::new();
    let redis = connect_on(url, &clock).await;
    for &algorithm in Algorithm::ALL {
        // So that no time to live is a whole number of milliseconds.
        clock.advance(std::time::Duration::from_micros(1_234));
        let builder = redis.limiter(algorithm.name(), quota("7/day")).algorithm(algorithm);
        let limiter = builder.local_capacity(1).build().unwrap();
        let decisions = join_all((0..40).map(|call| limiter.check(call % 4))).await;
        assert_eq!(decisions.iter().filter(|decision| decision.is_allowed()).count(), 28);
        let other = redis.limiter(&format!("beside {algorithm}"), quota("7/day")).local_capacity(1);
        let both = RedisLimits::new([limiter.clone(), other.build().unwrap()]).unwrap();
        assert_eq!(both.check_keys([(&"a", 3), (&"b", 1)]).await.remaining(), 4);
        assert_eq!(flood(&limiter, "a", 9).await, 4);
    }
    assert_eq!(redis.degraded_decisions(), 0, "{:?}", redis.last_error());
    redis
}

fn is_script_without_keys(words: &Words) -> bool {
    words[0].starts_with(b"EVAL") && words[2] == b"0"
}

/// As ElastiCache Serverless, which presents itself as a cluster of one node.
#[tokio::test]
async fn a_server_that_refuses_scripts_without_keys_works() {
    needs_redis!();
    let server = cluster_of_one("").await;
    let manner: Manner = |words| match is_script_without_keys(&words) {
        true => refusal("ERR Lua scripts without any input keys are not supported."),
        // The client is to come back here for every slot.
        false if words[0] == b"CLUSTER" => {
            let slots = "return {{0, 16383, {'', tonumber(ARGV[1])}}}";
            Some(["EVAL", slots, "0", &PORT.get().to_string()].map(Vec::from).into())
        }
        false => Some(words),
    };
    thread_local!(static PORT: std::cell::Cell<u16> = const { std::cell::Cell::new(0) });
    let url = stand_in(&server, manner).await;
    PORT.set(url.rsplit_once(':').unwrap().1.parse().unwrap());
    works(&url).await;
    assert!(server.script_runs() >= 6 * 40, "every call went alone");
}

/// As twemproxy, which hangs up on every command that it cannot route.
#[tokio::test]
async fn a_proxy_that_hangs_up_on_hello_and_client_setinfo_works() {
    needs_redis!();
    let server = Server::start();
    let manner: Manner = |words| {
        let is_known = [&b"EVAL"[..], b"EVALSHA", b"PING"].contains(&&words[0][..]);
        (is_known && !is_script_without_keys(&words)).then_some(words)
    };
    let redis = works(&stand_in(&server, manner).await).await;
    eventually("it has been checked on", async || server.says("INFO commandstats", "ping:calls=3"))
        .await;
    assert!(redis.is_available() && redis.last_error().is_none(), "{:?}", redis.last_error());
}

struct Running(std::process::Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[tokio::test]
#[ignore = "needs twemproxy, as `nutcracker` on PATH"]
async fn twemproxy_over_two_shards_works() {
    needs_redis!();
    let (shards, port) = ([Server::start(), Server::start()], free_port());
    let servers =
        shards.each_ref().map(|shard| format!("  - 127.0.0.1:{}:1\n", shard.port)).concat();
    let pool =
        format!("pool:\n listen: 127.0.0.1:{port}\n redis: true\n hash_tag: '{{}}'\n servers:\n");
    let file = shards[0].file("proxy.yml");
    std::fs::write(&file, pool + &servers).unwrap();
    let mut command = std::process::Command::new("nutcracker");
    command.arg("-c").arg(file).args(["-a", "127.0.0.1", "-s", &free_port().to_string()]);
    command.arg("-o").arg(shards[0].file("proxy.log")).arg("-p").arg(shards[0].file("proxy.pid"));
    let _proxy = Running(command.spawn().unwrap());
    eventually("it listens", async || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok())
        .await;
    let redis = works(&format!("redis://127.0.0.1:{port}")).await;
    crate::joint::each_key_has_one_budget_whatever_it_is_joined_with(&redis).await;
    assert!(shards.iter().all(|shard| shard.query::<u64>("DBSIZE") > 0));
}

#[tokio::test]
async fn a_server_that_answers_hello_with_an_error_works() {
    needs_redis!();
    works(&Server::with("rename-command HELLO \"\"\nrename-command CLIENT \"\"").url()).await;
}

/// As a sharded server that says it is a single one.
#[tokio::test]
async fn a_single_server_that_refuses_keys_of_different_slots_works() {
    needs_redis!();
    let server = cluster_of_one("").await;
    let manner: Manner = |words| match words[0] == b"HELLO" {
        true => {
            let fields = "return {'server', 'redis', 'mode', 'standalone'}";
            Some(["EVAL", fields, "0"].map(Vec::from).into())
        }
        false => Some(words),
    };
    works(&stand_in(&server, manner).await).await;
}

/// As Dragonfly, whose Lua is 5.4.
#[tokio::test]
async fn a_server_whose_lua_refuses_to_format_a_fraction_as_an_integer_works() {
    needs_redis!();
    const STRICT: &[u8] = b"local lax = string
        local string = { sub = lax.sub, rep = lax.rep, find = lax.find, format = function(form, x)
          assert(x % 1 == 0, 'number has no integer representation')
          return lax.format(form, x)
        end }\n";
    let server = Server::start();
    let manner: Manner = |mut words| {
        if words[0] == b"EVAL" {
            words[1] = [STRICT, &words[1]].concat();
        }
        Some(words)
    };
    works(&stand_in(&server, manner).await).await;
}
