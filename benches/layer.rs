//! The layer alone, beside `tower_governor`, around a service that does nothing.
//!
//! `cargo bench --bench layer --features axum [-- PART_OF_A_WORKLOADS_NAME]`
//!
//! With `--count`, each row runs once inside `counted`, and is named and not timed. Under
//! `valgrind --tool=callgrind --zero-before=layer::counted --dump-after=layer::counted`, the nth
//! dump then has the instructions of the nth row's 10,000 requests.
//!
//! A round trip builds a request, calls the service and drops the response. Speeds are multiples of
//! tower_governor's: *whole* for the round trip, and *net* for what a layer adds to the bare service.
//! Contenders take turns in short rounds, so that a disturbance falls on all of them. Each time is a
//! median over the rounds, and each speed is the median of the ratios within a round.

use std::convert::Infallible;
use std::hint::black_box;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::pin;
use std::sync::Barrier;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::ConnectInfo;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};
use ratecell::http::{Fields, RateLimitBuilder, RateLimitLayer, Reset};
use ratecell::policy::{self, Client, Limit, Policy, PolicyConfig, Rule, Tier};
use ratecell::{Limiter, Quota};
use tower::{Layer, Service, service_fn};
use tower_governor::GovernorLayer;
use tower_governor::governor::GovernorConfigBuilder;

const ROUNDS: u32 = 101;
const REQUESTS: u32 = 10_000;
/// Unmeasured rounds, which meet every client and drain the refused ones.
const WARM_UP: u32 = 10;
/// The row that reads a long path sends so many times fewer requests, and so prints microseconds.
const LONG_PATH_STEP: u32 = 1_000;

struct Workload {
    name: &'static str,
    clients: u32,
    /// One request for each `interval`, and `burst` at once.
    interval: Duration,
    burst: u32,
    status: StatusCode,
    /// Whether the service sets a header of its own, as most handlers do.
    has_content_type: bool,
}

const WORKLOADS: [Workload; 4] = [
    Workload::allowed("allowed, 1,000 clients", 1_000, 1_000_000),
    Workload::allowed("allowed, 100,000 clients", 100_000, 100),
    Workload {
        has_content_type: true,
        ..Workload::allowed("allowed, with a Content-Type", 1_000, 1_000_000)
    },
    Workload {
        name: "refused, 1,000 clients",
        clients: 1_000,
        interval: Duration::from_secs(3_600),
        burst: 1,
        status: StatusCode::TOO_MANY_REQUESTS,
        has_content_type: false,
    },
];

impl Workload {
    const fn allowed(name: &'static str, clients: u32, burst: u32) -> Self {
        Self {
            name,
            clients,
            interval: Duration::from_secs(1),
            burst,
            status: StatusCode::OK,
            has_content_type: false,
        }
    }

    /// A prime stride visits every client, and defeats the prefetcher.
    fn client(&self, number: u32) -> Ipv4Addr {
        Ipv4Addr::from_bits(
            0x0a00_0000 + (u64::from(number) * 7_919 % u64::from(self.clients)) as u32,
        )
    }
}

/// Sends a thread's share of one round, and returns how many responses had the workload's status.
type Round = Box<dyn Fn(&Workload, u32) -> u32 + Sync>;

fn rounds_of<S, B>(service: S) -> Round
where
    S: Service<Request<Body>, Response = Response<B>, Error = Infallible> + Clone + Sync + 'static,
{
    Box::new(move |workload, first| {
        let (mut service, mut cx) = (service.clone(), Context::from_waker(Waker::noop()));
        let as_expected = (first..first + REQUESTS).filter(|number| {
            let peer = SocketAddr::from((workload.client(*number), 4711));
            let mut request = Request::new(Body::empty());
            request.extensions_mut().insert(ConnectInfo(peer));
            assert!(service.poll_ready(&mut cx).is_ready());
            let Poll::Ready(Ok(response)) = pin!(service.call(black_box(request))).poll(&mut cx)
            else {
                panic!("nothing here waits");
            };
            black_box(response).status() == workload.status
        });
        as_expected.count() as u32
    })
}

fn contenders(workload: &Workload) -> [(&'static str, Round); 6] {
    let has_content_type = workload.has_content_type;
    let inner = service_fn(move |request: Request<Body>| {
        black_box(&request);
        let mut response = Response::new(Body::empty());
        if has_content_type {
            response
                .headers_mut()
                .insert(CONTENT_TYPE, const { HeaderValue::from_static("text/plain") });
        }
        std::future::ready(Ok::<_, Infallible>(response))
    });
    let mut governor = GovernorConfigBuilder::default();
    let governor =
        governor.period(workload.interval).burst_size(workload.burst).use_headers().finish();

    let quota = Quota::new(1, workload.interval).burst(workload.burst.into());
    let over_limiter =
        || RateLimitLayer::builder(Limiter::new(quota, workload.clients as usize).unwrap());
    let over_policy = || {
        let policy = PolicyConfig::new()
            .capacity(workload.clients as usize)
            .tier(Tier::new("free").limit(Limit::new(quota)))
            .rule(Rule::new("/health").exempt())
            .rule(Rule::new("/export/**").cost(5));
        RateLimitLayer::builder(Policy::new(policy).unwrap())
    };
    let ratecell = |builder: RateLimitBuilder| rounds_of(builder.build().unwrap().layer(inner));
    // tower_governor sends X-RateLimit-Limit and -Remaining, and tells the handler nothing.
    let alike = |builder: RateLimitBuilder| {
        ratecell(builder.fields(Fields::none().x_ratelimit(Reset::Omitted)).hide_decision())
    };
    [
        ("bare service", rounds_of(inner)),
        ("tower_governor", rounds_of(GovernorLayer::new(governor.unwrap()).layer(inner))),
        ("same fields", alike(over_limiter())),
        ("same fields, policy", alike(over_policy())),
        ("default fields", ratecell(over_limiter())),
        ("default fields, policy", ratecell(over_policy())),
    ]
}

/// `Policy::check` alone. Each row says how many of a round's requests got its verdict.
fn policy_rows() -> Vec<(String, Round)> {
    let shapes = ["/api/v1/thing#/*", "/*/items/#", "*.e#", "/static/#/**"];
    let long_path = format!("/api{}", "/%61".repeat(15_000));
    let rows = [
        ("no rules", 0, "/api/v1/other/7", None),
        ("8 rules, a miss", 8, "/api/v1/other/7", None),
        ("1,000 rules, a miss", 1_000, "/api/v1/other/7", None),
        ("1,000 rules, one of the last", 1_000, "/api/v1/thing996/7", Some("/api/v1/thing996/*")),
        ("1,000 rules, blocked, a path of 60 KB", 1_000, &long_path, None),
        ("1,000 rules, a path of 60 KB", 1_000, &long_path, None),
    ];
    let row = |(name, rules, path, rule): (&str, usize, &str, Option<&'static str>)| {
        let tier = Tier::new("free").limit(Limit::new(Quota::per_second(1).burst(10_000_000)));
        let is_blocked = name.contains("blocked");
        let config = PolicyConfig::new().capacity(1_000).tier(tier);
        let config = config.deny(if is_blocked { "10.0.0.0/8" } else { "192.0.2.0/24" });
        let paths = (0..rules).map(|number| shapes[number % 4].replace('#', &number.to_string()));
        let policy = Policy::new(paths.map(Rule::new).fold(config, PolicyConfig::rule)).unwrap();
        let path = path.to_owned();
        let round = move |workload: &Workload, first| {
            let step = if path.len() > 1_000 && !is_blocked { LONG_PATH_STEP } else { 1 };
            let as_expected = (first..first + REQUESTS).step_by(step as usize).filter(|number| {
                let client = Client::address(workload.client(*number).into());
                let verdict =
                    policy.check(policy::Request::new(client).route("GET", black_box(&path)));
                verdict.is_allowed() != is_blocked && verdict.rule() == rule
            });
            as_expected.count() as u32 * step
        };
        (format!("Policy::check, {name}"), Box::new(round) as Round)
    };
    rows.into_iter().map(row).collect()
}

#[inline(never)]
fn counted(round: &Round, workload: &Workload) {
    black_box(round(workload, WARM_UP * REQUESTS));
}

fn count(name: &str, round: &Round, workload: &Workload) {
    (0..WARM_UP).for_each(|number| _ = round(workload, number * REQUESTS));
    counted(round, workload);
    println!("{name}");
}

/// Nanoseconds for each request on each thread, and whether all had the workload's status.
fn time(round: &Round, workload: &Workload, threads: u32, number: u32) -> (f64, bool) {
    let cores = core_affinity::get_core_ids().unwrap_or_default();
    let start = Barrier::new(threads as usize);
    std::thread::scope(|scope| {
        let run = |thread| {
            // Cores differ in speed from moment to moment, so all contenders get the same ones.
            cores.get(thread as usize).copied().map(core_affinity::set_for_current);
            // Far apart in the cycle of clients, so that threads do not walk it in step.
            let first = number * REQUESTS + thread * (workload.clients / threads);
            start.wait();
            let began = Instant::now();
            let as_expected = round(workload, first);
            (began.elapsed().as_nanos() as f64 / f64::from(REQUESTS), as_expected == REQUESTS)
        };
        let running: Vec<_> = (0..threads).map(|thread| scope.spawn(move || run(thread))).collect();
        let results = running.into_iter().map(|thread| thread.join().unwrap());
        results.fold((0.0, true), |all, one| (one.0.max(all.0), all.1 && one.1))
    })
}

fn main() {
    // `cargo test --all-targets` runs this too, unoptimised and without `--bench`.
    if !std::env::args().any(|argument| argument == "--bench") {
        return;
    }
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let is_chosen = |name: &str| name.contains(filter.as_deref().unwrap_or(""));
    let only_counts = std::env::args().any(|argument| argument == "--count");
    for (name, round) in policy_rows().iter().filter(|row| is_chosen(&row.0)) {
        if only_counts {
            count(name, round, &WORKLOADS[0]);
            continue;
        }
        let times = (0..WARM_UP + ROUNDS).map(|number| time(round, &WORKLOADS[0], 1, number));
        let (times, as_expected): (Vec<_>, Vec<_>) = times.skip(WARM_UP as usize).unzip();
        assert!(!as_expected.contains(&false), "{name} gave another verdict");
        let unit = if name.ends_with("rules, a path of 60 KB") { "µs" } else { "ns" };
        println!("{name:<54}{:>6.0} {unit}", median(times));
    }
    for workload in WORKLOADS.iter().filter(|workload| is_chosen(workload.name)) {
        if only_counts {
            for (name, round) in &contenders(workload) {
                count(&format!("{}: {name}", workload.name), round, workload);
            }
            continue;
        }
        for threads in [1, 2] {
            let contenders = contenders(workload);
            let mut times = contenders.each_ref().map(|_| Vec::new());
            for number in 0..WARM_UP + ROUNDS {
                for (index, (name, round)) in contenders.iter().enumerate() {
                    let (nanos, as_expected) = time(round, workload, threads, number);
                    if number >= WARM_UP {
                        assert!(as_expected || index == 0, "{name} gave another status");
                        times[index].push(nanos);
                    }
                }
            }
            println!(
                "{}, {threads} thread(s); bare service {:.0} ns",
                workload.name,
                median(times[0].clone())
            );
            for ((name, _), own) in contenders.iter().zip(&times).skip(1) {
                let rounds = || times[0].iter().zip(&times[1]).zip(own);
                let whole = median(rounds().map(|((_, theirs), own)| theirs / own).collect());
                let net = median(
                    rounds().map(|((bare, theirs), own)| (theirs - bare) / (own - bare)).collect(),
                );
                println!(
                    "  {name:<26}{:>6.0} ns  **{whole:.2}** whole  {net:.2} net",
                    median(own.clone())
                );
            }
        }
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
