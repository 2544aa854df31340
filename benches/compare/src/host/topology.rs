//! Cores, their sibling threads and NUMA nodes, and the order in which threads are put on them.

use std::collections::{BTreeMap, BTreeSet};
use std::{fmt, fs};

use clap::ValueEnum;

use crate::Result;

#[derive(Clone, Copy, ValueEnum)]
pub enum Placement {
    /// A core for each thread, filling one NUMA node after another. Siblings come last
    Cores,
    /// All siblings of a core before the next core, filling one NUMA node after another
    Siblings,
    /// A core for each thread, on the NUMA nodes in turn. Siblings come last
    Nodes,
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cores => "cores first",
            Self::Siblings => "siblings together",
            Self::Nodes => "across NUMA nodes",
        })
    }
}

/// A CPU's place among those that the process may use. Each rank counts from 0.
#[derive(Clone, Copy)]
struct Cpu {
    id: usize,
    node: usize,
    core_in_node: usize,
    sibling_in_core: usize,
}

pub struct Topology {
    cpus: Vec<Cpu>,
    /// Without sysfs, each CPU passes for a core, and all for one node.
    is_known: bool,
}

impl Topology {
    pub fn of_this_process() -> Result<Self> {
        let allowed = core_affinity::get_core_ids().filter(|cpus| !cpus.is_empty());
        let allowed = allowed.ok_or("cannot list the CPUs that this process may use")?;
        let read = |path: &str| fs::read_to_string(format!("/sys/devices/system/{path}")).ok();
        Ok(Self::new(allowed.iter().map(|cpu| cpu.id), read))
    }

    /// `read` gives a file under `/sys/devices/system`.
    fn new(allowed: impl Iterator<Item = usize>, read: impl Fn(&str) -> Option<String>) -> Self {
        let list = |path: &str| parse_list(&read(path)?);
        let mut node_of = BTreeMap::new();
        // A kernel without NUMA has no such files.
        for node in list("node/online").unwrap_or_default() {
            let members = list(&format!("node/node{node}/cpulist")).unwrap_or_default();
            node_of.extend(members.into_iter().map(|id| (id, node)));
        }
        // A core goes by its first sibling, because `core_id` repeats in each socket.
        let mut nodes: BTreeMap<usize, BTreeMap<usize, BTreeSet<usize>>> = BTreeMap::new();
        let mut is_known = true;
        for id in allowed {
            let siblings = list(&format!("cpu/cpu{id}/topology/thread_siblings_list"));
            is_known &= siblings.is_some();
            let core = siblings.map_or(id, |siblings| siblings[0]);
            let node = node_of.get(&id).copied().unwrap_or_default();
            nodes.entry(node).or_default().entry(core).or_default().insert(id);
        }
        let mut cpus = Vec::new();
        for (node, cores) in nodes.values().enumerate() {
            for (core_in_node, siblings) in cores.values().enumerate() {
                let cpu = |(sibling_in_core, &id)| Cpu { id, node, core_in_node, sibling_in_core };
                cpus.extend(siblings.iter().enumerate().map(cpu));
            }
        }
        Self { cpus, is_known }
    }

    fn cores(&self) -> usize {
        self.cpus.iter().filter(|cpu| cpu.sibling_in_core == 0).count()
    }

    fn nodes(&self) -> usize {
        self.cpus.last().map_or(0, |cpu| cpu.node + 1)
    }

    /// Every CPU, in the order in which threads take them.
    pub fn order(&self, placement: Placement) -> Result<Vec<usize>> {
        let lacking = match placement {
            Placement::Cores => None,
            _ if !self.is_known => Some("the topology in Linux's /sys/devices/system"),
            Placement::Siblings => {
                (self.cores() == self.cpus.len()).then_some("two CPUs of one core")
            }
            Placement::Nodes => (self.nodes() == 1).then_some("CPUs on two NUMA nodes"),
        };
        if let Some(lacking) = lacking {
            return Err(format!(
                "the placement \"{placement}\" needs {lacking}, and this process has {self}; \
                 use --placement cores"
            )
            .into());
        }
        let mut cpus = self.cpus.clone();
        cpus.sort_by_key(|cpu| match placement {
            Placement::Cores => (cpu.sibling_in_core, cpu.node, cpu.core_in_node),
            Placement::Siblings => (cpu.node, cpu.core_in_node, cpu.sibling_in_core),
            Placement::Nodes => (cpu.sibling_in_core, cpu.core_in_node, cpu.node),
        });
        Ok(cpus.iter().map(|cpu| cpu.id).collect())
    }
}

impl fmt::Display for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counted = |count, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        let cpus = counted(self.cpus.len(), "CPU");
        if !self.is_known {
            return write!(f, "{cpus} of unknown topology");
        }
        let (cores, nodes) = (counted(self.cores(), "core"), counted(self.nodes(), "NUMA node"));
        write!(f, "{cpus} on {cores} in {nodes}")
    }
}

/// `0-2,8` as `[0, 1, 2, 8]`. `None` for an empty list, too.
fn parse_list(text: &str) -> Option<Vec<usize>> {
    let mut numbers = Vec::new();
    for range in text.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        numbers.extend(first.parse::<usize>().ok()?..=last.parse().ok()?);
    }
    Some(numbers)
}

#[cfg(test)]
mod tests {
    use super::Placement::{Cores, Nodes, Siblings};
    use super::*;

    /// 2 nodes of 16 cores of 2 siblings, and a node that has only memory.
    fn host(
        allowed: impl IntoIterator<Item = usize>,
        nodes: [&str; 2],
        siblings: fn(usize) -> String,
    ) -> Topology {
        let mut files = BTreeMap::from([("node/online".to_owned(), "0-2".to_owned())]);
        for (node, cpus) in nodes.into_iter().chain([""]).enumerate() {
            files.insert(format!("node/node{node}/cpulist"), cpus.to_owned());
        }
        for id in 0..64 {
            files.insert(format!("cpu/cpu{id}/topology/thread_siblings_list"), siblings(id));
        }
        Topology::new(allowed.into_iter(), |path| Some(format!("{}\n", files.get(path)?)))
    }

    /// Numbered as on bare metal: CPUs `n` and `n + 32` share a core.
    fn server(allowed: impl IntoIterator<Item = usize>) -> Topology {
        host(allowed, ["0-15,32-47", "16-31,48-63"], |id| format!("{},{}", id % 32, id % 32 + 32))
    }

    /// Numbered as in many virtual machines: neighbours share a core.
    fn guest() -> Topology {
        host(0..64, ["0-31", "32-63"], |id| format!("{}-{}", id & !1, id | 1))
    }

    fn refusal(topology: &Topology, placement: Placement) -> String {
        topology.order(placement).unwrap_err().to_string()
    }

    #[test]
    fn cores_first_fills_a_node_and_then_the_next_before_any_sibling() {
        assert_eq!(server(0..64).to_string(), "64 CPUs on 32 cores in 2 NUMA nodes");
        assert_eq!(server(0..64).order(Cores).unwrap(), Vec::from_iter(0..64));
        let evens_then_odds = (0..64).step_by(2).chain((1..64).step_by(2));
        assert_eq!(guest().order(Cores).unwrap(), Vec::from_iter(evens_then_odds));
    }

    #[test]
    fn siblings_go_together() {
        let pairs = (0..32).flat_map(|core| [core, core + 32]);
        assert_eq!(server(0..64).order(Siblings).unwrap(), Vec::from_iter(pairs));
        assert_eq!(guest().order(Siblings).unwrap(), Vec::from_iter(0..64));
    }

    #[test]
    fn nodes_take_turns() {
        let turns = (0..16).chain(32..48).flat_map(|id| [id, id + 16]);
        assert_eq!(server(0..64).order(Nodes).unwrap(), Vec::from_iter(turns));
        assert_eq!(guest().order(Nodes).unwrap()[..4], [0, 32, 2, 34]);
    }

    #[test]
    fn only_the_affinity_mask_counts() {
        // 35 is the only CPU of its core in the mask, so it comes before the sibling 33.
        let masked = server([1, 2, 20, 33, 35]);
        assert_eq!(masked.to_string(), "5 CPUs on 4 cores in 2 NUMA nodes");
        assert_eq!(masked.order(Cores).unwrap(), [1, 2, 35, 20, 33]);
        assert_eq!(masked.order(Siblings).unwrap(), [1, 33, 2, 35, 20]);
        assert_eq!(masked.order(Nodes).unwrap(), [1, 20, 2, 35, 33]);
    }

    #[test]
    fn a_placement_that_cannot_work_is_refused() {
        assert!(refusal(&server(0..32), Siblings).contains("two CPUs of one core"));
        assert!(refusal(&server(16..32), Nodes).contains("16 cores in 1 NUMA node;"));
    }

    #[test]
    fn without_sysfs_only_cores_first_works() {
        let unknown = Topology::new(0..4, |_| None);
        assert_eq!(unknown.order(Cores).unwrap(), [0, 1, 2, 3]);
        assert!(refusal(&unknown, Siblings).contains("/sys/devices/system"));
    }
}
