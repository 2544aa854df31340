//! The layer alone, beside `tower_governor`, around a service that does nothing.
//!
//! `cargo bench --bench layer --features axum [-- PART_OF_A_WORKLOADS_NAME]`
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
use http::{Request, Response, StatusCode};
use ratecell::http::{Fields, RateLimitBuilder, RateLimitLayer, Reset};
use ratecell::policy::{Limit, Policy, PolicyConfig, Rule, Tier};
use ratecell::{Limiter, Quota};
use tower::{Layer, Service, service_fn};
use tower_governor::GovernorLayer;
use tower_governor::governor::GovernorConfigBuilder;

const ROUNDS: u32 = 101;
const REQUESTS: u32 = 10_000;
/// Unmeasured rounds, which meet every client and drain the refused ones.
const WARM_UP: u32 = 10;

struct Workload {
    name: &'static str,
    clients: u32,
    /// One request for each `interval`, and `burst` at once.
    interval: Duration,
    burst: u32,
    status: StatusCode,
}

const WORKLOADS: [Workload; 3] = [
    Workload::allowed("allowed, 1,000 clients", 1_000, 1_000_000),
    Workload::allowed("allowed, 100,000 clients", 100_000, 100),
    Workload {
        name: "refused, 1,000 clients",
        clients: 1_000,
        interval: Duration::from_secs(3_600),
        burst: 1,
        status: StatusCode::TOO_MANY_REQUESTS,
    },
];

impl Workload {
    const fn allowed(name: &'static str, clients: u32, burst: u32) -> Self {
        Self { name, clients, interval: Duration::from_secs(1), burst, status: StatusCode::OK }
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
            // A prime stride visits every client, and defeats the prefetcher.
            let client = (u64::from(*number) * 7_919 % u64::from(workload.clients)) as u32;
            let peer = SocketAddr::from((Ipv4Addr::from_bits(0x0a00_0000 + client), 4711));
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
    let inner = service_fn(|request: Request<Body>| {
        black_box(&request);
        std::future::ready(Ok::<_, Infallible>(Response::new(Body::empty())))
    });
    let mut governor = GovernorConfigBuilder::default();
    let governor =
        governor.period(workload.interval).burst_size(workload.burst).use_headers().finish();

    let quota = Quota::new(1, workload.interval).burst(workload.burst.into());
    let over_limiter =
        || RateLimitLayer::builder(Limiter::new(quota, workload.clients as usize).unwrap());
    let policy = PolicyConfig::new()
        .capacity(workload.clients as usize)
        .tier(Tier::new("free").limit(Limit::new(quota)))
        .rule(Rule::new("/health").exempt())
        .rule(Rule::new("/export/**").cost(5));
    let ratecell = |builder: RateLimitBuilder| rounds_of(builder.build().unwrap().layer(inner));
    // tower_governor sends X-RateLimit-Limit and -Remaining, and tells the handler nothing.
    let same_fields = || over_limiter().fields(Fields::none().x_ratelimit(Reset::Omitted));
    [
        ("bare service", rounds_of(inner)),
        ("tower_governor", rounds_of(GovernorLayer::new(governor.unwrap()).layer(inner))),
        ("same fields, no decision", ratecell(same_fields().hide_decision())),
        ("same fields", ratecell(same_fields())),
        ("default fields", ratecell(over_limiter())),
        ("default fields, policy", ratecell(RateLimitLayer::builder(Policy::new(policy).unwrap()))),
    ]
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
    for workload in WORKLOADS.iter().filter(|it| it.name.contains(filter.as_deref().unwrap_or("")))
    {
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
                    "  {name:<26}{:>6.0} ns  {whole:>5.2}x whole  {net:>5.2}x net",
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
