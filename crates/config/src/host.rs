//! What the host, or the container, gives this process: CPUs, memory and threads.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::{Resource, getrlimit, getuid};

use super::values::{MAX_CPUS, cpu_list};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Host {
    /// Those that the process may use, the best for shards first.
    pub cpus: Vec<usize>,
    /// For how many of them its cgroup's quota pays, if not for all.
    pub quota_cpus: Option<usize>,
    pub memory_bytes: u64,
    pub max_threads: Option<u64>,
    /// By CPU.
    numa_nodes: BTreeMap<usize, usize>,
}

impl Host {
    pub(super) fn read() -> Self {
        let allowed: Vec<_> = match rustix::thread::sched_getaffinity(None) {
            Ok(allowed) => (0..MAX_CPUS).filter(|cpu| allowed.is_set(*cpu)).collect(),
            // The machine has more CPUs than the mask can name.
            Err(_) => (0..MAX_CPUS).collect(),
        };
        let (host, system) = (Self::read_files(Path::new("/"), allowed), rustix::system::sysinfo());
        let paid = std::thread::available_parallelism().map(usize::from).ok();
        let of_user = getrlimit(Resource::Nproc).current.filter(|_| !getuid().is_root());
        Self {
            quota_cpus: paid.filter(|&paid| paid < host.cpus.len()),
            memory_bytes: host.memory_bytes.min(system.totalram * u64::from(system.mem_unit)),
            max_threads: host.max_threads.into_iter().chain(of_user).min(),
            ..host
        }
    }

    fn read_files(root: &Path, mut cpus: Vec<usize>) -> Self {
        let list = |path: String| {
            let text = fs::read_to_string(root.join("sys/devices/system").join(path));
            text.ok().and_then(|text| cpu_list(text.trim())).unwrap_or_default()
        };
        let on = |node| list(format!("node/node{node}/cpulist")).into_iter().zip([node; MAX_CPUS]);
        let numa_nodes: BTreeMap<_, _> =
            list("node/online".into()).into_iter().flat_map(on).collect();

        // Every core's first thread goes before any second one, and the nodes take turns.
        let (allowed, mut turns) = (cpus.clone(), BTreeMap::<_, usize>::new());
        cpus.sort_by_cached_key(|cpu| {
            let siblings = list(format!("cpu/cpu{cpu}/topology/thread_siblings_list"));
            let thread = siblings.iter().filter(|&it| it < cpu && allowed.contains(it)).count();
            let turn = turns.entry((thread, numa_nodes.get(cpu))).or_default();
            *turn += 1;
            (thread, *turn)
        });
        let memory_files = ["memory.max", "memory.high", "memory.limit_in_bytes"];
        Self {
            cpus,
            quota_cpus: None,
            memory_bytes: cgroup_limit(root, "memory", &memory_files).unwrap_or(u64::MAX),
            max_threads: cgroup_limit(root, "pids", &["pids.max"]),
            numa_nodes,
        }
    }

    pub fn share_a_numa_node(&self, one: usize, other: usize) -> bool {
        self.numa_nodes.get(&one) == self.numa_nodes.get(&other)
    }
}

/// The lowest number in these files of the process's cgroup and those above it, in either version.
fn cgroup_limit(root: &Path, controller: &str, files: &[&str]) -> Option<u64> {
    let memberships = fs::read_to_string(root.join("proc/self/cgroup")).ok()?;
    let groups = memberships.lines().filter_map(|line| {
        let (name, group) = line.split_once(':')?.1.split_once(":/")?;
        (name.is_empty() || name == controller).then_some((name, Path::new(group)))
    });
    let mount = root.join("sys/fs/cgroup");
    let folders = groups.flat_map(|(name, group)| group.ancestors().map(move |it| (name, it)));
    let number = |path: PathBuf| fs::read_to_string(path).ok()?.trim().parse().ok();
    let folders: Vec<_> = folders.map(|(name, group)| mount.join(name).join(group)).collect();
    folders.iter().flat_map(|it| files.iter().filter_map(|file| number(it.join(file)))).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(files: &[(String, String)], cpus: &[usize]) -> Host {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        Host::read_files(root.path(), cpus.into())
    }

    #[test]
    fn shards_go_to_the_nodes_in_turn_and_to_whole_cores_first() {
        let system = |path: &str, text: &str| (format!("sys/devices/system/{path}"), text.into());
        let nodes = [("online", "0-1"), ("node0/cpulist", "0-3"), ("node1/cpulist", "4-7")];
        let mut files = Vec::from(nodes.map(|(path, text)| system(&format!("node/{path}"), text)));
        files.extend((0..8).map(|cpu| {
            let path = format!("cpu/cpu{cpu}/topology/thread_siblings_list");
            system(&path, &format!("{}-{}", cpu & !1, cpu | 1))
        }));
        let host = read(&files, &[0, 1, 2, 3, 4, 5, 6, 7]);
        assert_eq!(host.cpus, [0, 4, 2, 6, 1, 5, 3, 7]);
        assert!(host.share_a_numa_node(0, 3) && !host.share_a_numa_node(3, 4));
        assert_eq!(read(&files, &[1, 2, 3, 5]).cpus, [1, 5, 2, 3]);
        assert_eq!(read(&[], &[0, 1, 2]).cpus, [0, 1, 2]);
    }

    #[test]
    fn the_lowest_limit_on_the_way_up_counts_in_either_version_of_cgroups() {
        let limits = |memberships: &str, files: &[(&str, &str)]| {
            let files = files.iter().map(|(path, it)| (format!("sys/fs/cgroup/{path}"), *it));
            let all = files.chain([("proc/self/cgroup".into(), memberships)]);
            let host = read(&all.map(|(path, it)| (path, it.into())).collect::<Vec<_>>(), &[0]);
            (host.memory_bytes, host.max_threads)
        };
        let nested = [("a/b/memory.max", "max"), ("a/memory.max", "70"), ("a/b/pids.max", "9")];
        assert_eq!(limits("0::/a/b", &nested), (70, Some(9)));
        assert_eq!(limits("0::/", &[("memory.max", "70"), ("memory.high", "60")]), (60, None));
        // A container sees its own group at the top, under the name that it has outside.
        let first = [("memory/memory.limit_in_bytes", "50"), ("pids/pids.max", "max")];
        assert_eq!(limits("4:memory:/docker/c\n8:pids:/docker/c\n0::/", &first), (50, None));
    }
}
