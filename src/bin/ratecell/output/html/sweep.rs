//! A grid of the share denied at rates and bursts around one quota.

use ratecell::{Algorithm, Quota, Settings};

use super::markup::{Html, element, text};
use crate::output::units::{number, percent};
use crate::progress::Progress;
use crate::replay::{Budget, Replayer};

/// Multiples of the quota's count and burst, in quarters.
const QUARTERS: [u64; 6] = [1, 2, 4, 8, 16, 32];
pub const CELLS: usize = QUARTERS.len() * QUARTERS.len();

pub fn render(replayer: &Replayer<'_>, base: Quota, progress: &Progress) -> [Html; 2] {
    let requests = replayer.traffic.requests().len() as u64;
    let bursts = around(base.burst_size());
    let cell = |quota: Quota| {
        let denied =
            replayer.count_denials(Settings::new(quota, Algorithm::Gcra), Budget::UNLIMITED);
        progress.advance(1);
        // A multiple of a quota may be more than a limiter holds.
        let Ok((denied, _)) = denied else { return text("td", "-") };
        // The root keeps small shares, where the choice is made, apart from zero.
        let shade = 0.8 * (denied as f64 / requests as f64).sqrt();
        let class = if quota == base { " class=chosen" } else { "" };
        let tag = format!(
            "td{class} title='{} denied' style='background:rgba(213,94,0,{shade:.2})'",
            number(denied)
        );
        text(&tag, percent(denied, requests))
    };
    let row = |count: u64| {
        let rate = Quota::new(count, base.period());
        let cells = bursts.iter().map(|&burst| cell(rate.burst(burst)));
        element("tr", [text("th", rate.to_string())].into_iter().chain(cells))
    };
    let headings = bursts.iter().map(|&burst| text("th", format!("burst {}", number(burst))));
    let heading = element("tr", [text("th", "Rate")].into_iter().chain(headings));
    let rows = [heading].into_iter().chain(around(base.count()).into_iter().map(row));
    let caption = format!(
        "The share of requests that GCRA or a token bucket denies. The outlined cell is {base}."
    );
    [text("p", caption), element("div class=scroll", [element("table class=grid", rows)])]
}

fn around(value: u64) -> Vec<u64> {
    let multiple =
        |quarters: u64| u64::try_from((u128::from(value) * u128::from(quarters)).div_ceil(4)).ok();
    let mut values: Vec<u64> = QUARTERS.into_iter().filter_map(multiple).collect();
    values.dedup();
    values
}
