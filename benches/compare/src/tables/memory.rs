//! Resident memory, as the kernel counts it. Each figure comes from a fresh process, so that no
//! contender inherits pages that another has freed.

use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use ratecell::Quota;

use crate::contenders::{Size, everybody};
use crate::harness::keys::BenchKey;
use crate::harness::threads::in_parallel;
use crate::markdown::{print_head, print_row};
use crate::{Options, Result};

const FLOOD_KEYS: u64 = 10_000_000;
const FLOOD_CAPACITY: usize = 65_536;
const MIB: f64 = (1 << 20) as f64;

#[derive(Clone, Copy)]
enum Case {
    InDebt { keys: usize },
    Flood { then_clean_up: bool },
}

#[rustfmt::skip]
const ROWS: [(&str, Case); 4] = [
    ("Bytes a key, 1,000,000 keys", Case::InDebt { keys: 1_000_000 }),
    ("Bytes a key, 10,000,000 keys", Case::InDebt { keys: 10_000_000 }),
    ("MiB after a flood of 10,000,000 one-time keys", Case::Flood { then_clean_up: false }),
    ("MiB after that flood and a clean-up", Case::Flood { then_clean_up: true }),
];

pub fn print(options: &Options) -> Result {
    let rows = options.select(0..ROWS.len(), |&row| ROWS[row].0.into())?;
    println!("Growth of the process's resident anonymous memory, `u64` keys.\n");
    let names = Vec::from_iter(everybody::<u64>().iter().map(|entrant| entrant.name));
    print_head([&["Memory"], &names[..]].concat());
    let program = env::current_exe()?;
    for row in rows {
        // Nothing is timed, so the processes may run at once.
        let outputs = in_parallel(&Vec::from_iter(0..names.len()), |column| {
            let arguments = ["--memory-cell", &row.to_string(), &column.to_string()];
            Command::new(&program).args(arguments).stderr(Stdio::inherit()).output()
        });
        let cells = outputs.into_iter().zip(&names).map(|(output, name)| {
            let output = output?;
            if !output.status.success() {
                return Err(format!("measuring {name}: {}", output.status).into());
            }
            Ok(String::from_utf8(output.stdout)?)
        });
        print_row(ROWS[row].0, cells.collect::<Result<Vec<_>>>()?);
    }
    Ok(())
}

pub fn print_cell(row: usize, column: usize) -> Result {
    let entrant = *everybody::<u64>().get(column).ok_or("no such column")?;
    let (_, case) = *ROWS.get(row).ok_or("no such row")?;
    let (quota, size, keys, unit) = match case {
        Case::InDebt { keys } => (Quota::per_day(1), Size::Holds(keys), keys as u64, keys as f64),
        Case::Flood { .. } => {
            let size = Size::Bounded(FLOOD_CAPACITY);
            (Quota::per_second(1000), size, FLOOD_KEYS, MIB)
        }
    };
    let before = resident_bytes()?;
    let limiter = (entrant.build)(quota, size);
    let allowed = (0..keys).all(|index| limiter.check(u64::nth(index)));
    assert!(allowed, "a key's first request should be allowed");
    match case {
        Case::InDebt { .. } => {
            let mut sample = (0..keys).step_by(100).map(u64::nth);
            assert!(!sample.any(|key| limiter.check(key)), "a debt was lost");
        }
        Case::Flood { then_clean_up } if then_clean_up => {
            // Let the last keys pay their millisecond of debt.
            thread::sleep(Duration::from_millis(10));
            limiter.clean_up();
            limiter.shrink();
        }
        Case::Flood { .. } => {}
    }
    print!("{:.1}", (resident_bytes()? - before) / unit);
    Ok(())
}

/// `smaps_rollup` walks the page tables; the counters in `status` are approximate.
fn resident_bytes() -> Result<f64> {
    let rollup = fs::read_to_string("/proc/self/smaps_rollup")
        .map_err(|error| format!("measuring memory needs Linux's smaps_rollup: {error}"))?;
    let kib = rollup
        .lines()
        .find_map(|line| line.strip_prefix("Anonymous:")?.strip_suffix("kB"))
        .ok_or("smaps_rollup has no Anonymous line")?;
    Ok(kib.trim().parse::<f64>()? * 1024.0)
}
