//! Real processes that race on one key, on the server's own clock.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use futures_util::future::join_all;
use ratecell::Algorithm;

use crate::support::*;

const RACER_URL: &str = "RATECELL_TEST_RACER_URL";
const THIS_TEST: &str = "processes::three_processes_admit_exactly_the_quota";
const QUOTA: u64 = 500;

async fn race(url: &str) {
    let redis = connect(url).await;
    println!("\nracer ready");
    std::io::stdin().read_line(&mut String::new()).unwrap();
    for &algorithm in Algorithm::ALL {
        let limiter =
            redis.limiter(algorithm.name(), quota(&format!("{QUOTA}/365d"))).algorithm(algorithm);
        let limiter = limiter.build().unwrap();
        let passed: u64 = join_all((0..8).map(|_| flood(&limiter, "a", 50))).await.iter().sum();
        println!("racer {passed}");
    }
}

#[tokio::test]
async fn three_processes_admit_exactly_the_quota() {
    if let Ok(url) = std::env::var(RACER_URL) {
        return race(&url).await;
    }
    needs_redis!();
    let server = Server::start();
    let mut racers = [(); 3].map(|()| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", THIS_TEST, "--nocapture"]).env(RACER_URL, server.url());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap()
    });
    let mut reports = racers.each_mut().map(|racer| {
        let lines = BufReader::new(racer.stdout.take().unwrap()).lines();
        lines.filter_map(|line| Some(line.unwrap().strip_prefix("racer ")?.to_owned()))
    });
    reports.iter_mut().for_each(|report| assert_eq!(report.next().unwrap(), "ready"));
    racers.iter_mut().for_each(|racer| writeln!(racer.stdin.as_mut().unwrap()).unwrap());
    for algorithm in Algorithm::ALL {
        let passed =
            reports.each_mut().map(|report| report.next().unwrap().parse::<u64>().unwrap());
        assert_eq!(passed.iter().sum::<u64>(), QUOTA, "{algorithm}: {passed:?}");
    }
    assert!(racers.iter_mut().all(|racer| racer.wait().unwrap().success()));
}
