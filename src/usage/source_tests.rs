//! The ways into a history, and what acts on the present: files, stored blocks, samples, the guard and harm.

use std::{collections::BTreeMap, fmt::Write, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    csv,
    guard::Guard,
    harm,
    reading::{BlockBuilder, MAX_STORED_WORKLOADS, Reading},
    recorder::Recorder,
    rows::readings_at,
    sample::Sample,
};
use crate::{
    base::{lenient, time::add_duration},
    capacity::{
        fit::{ProjectedCluster, Requester},
        lease_allocation,
        ledger::Ledger,
        ledger_object::LedgerObject,
        tests::{demand, node},
    },
    intake::{admission::Admission, request::LeaseCommand},
    lease::LeaseNamespace,
    observed::{
        lease::Observed,
        node::Node,
        pod::{MemoryEviction, Pod},
    },
    record::{
        tenancy::SurgeAllowance,
        usage::{BlockError, SLOTS_PER_BLOCK, UsageBlock},
    },
    resources::amounts::Amounts,
    simulator::instant::{World, sdl},
};

const HEADER: &str = "time,workload,cpu_limit,cpu_used,memory_limit,memory_used";
const FILE: &str = include_str!("../../fuzz/seeds/usage/two-replicas.csv");

#[test]
fn a_file_gives_its_figures_in_its_own_intervals() {
    let [block] = &csv::read(FILE.as_bytes()).unwrap()[..] else { panic!("it is one block") };
    assert_eq!((block.start, block.interval_seconds), (1_798_761_600, 300));
    let figures = |slot| -> Vec<_> {
        let readings = readings_at(&block.workloads, slot).into_iter();
        readings.map(|reading| (reading.name, reading.cpu_used, reading.memory_used)).collect()
    };
    let half_a_gibibyte = Some(536_870_912.0);
    assert_eq!(figures(0), [("db".into(), Some(400.0), half_a_gibibyte), ("web".into(), Some(50.0), Some(2e8))]);
    assert_eq!(figures(2), [("db".into(), Some(2000.0), half_a_gibibyte), ("web".into(), None, Some(3e8))]);
}

#[test]
fn a_file_as_a_spreadsheet_saves_it_reads_the_same() {
    let lines = |edit: &dyn Fn(&str) -> String| FILE.lines().map(edit).collect::<Vec<_>>().join("\n");
    let reversed = |line: &str| line.rsplit(',').collect::<Vec<_>>().join(",");
    let texts = [
        format!("\u{feff}{}", FILE.replace('\n', "\r\n")),
        FILE.replace('\n', "\r"),
        format!("sep=;\n{}", FILE.replace(',', ";").replace('.', ",")),
        format!("Usage in January,,\n\n{FILE},,,,,\n"),
        FILE.replace(HEADER, "Time, Workload, CPU limit, CPU used, Memory limit, Memory used"),
        FILE.replace('T', " ").replace('Z', ""),
        FILE.replace("T00:", "T01:").replace('Z', "+01:00"),
        FILE.replace("200000000", "2E+08"),
        FILE.repeat(2),
        lines(&|line| format!("\"{}\",,", line.replace(',', "\",\""))),
        lines(&reversed),
        [HEADER]
            .into_iter()
            .chain(FILE.lines().skip(1).collect::<Vec<_>>().into_iter().rev())
            .collect::<Vec<_>>()
            .join("\n"),
    ];
    let tabs = FILE.replace(',', "\t");
    let utf16: Vec<u8> = "\u{feff}".encode_utf16().chain(tabs.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let clean = csv::read(FILE.as_bytes()).unwrap();
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(csv::read(&bytes).unwrap(), clean, "{}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn a_file_that_could_be_misread_is_refused_with_the_cause() {
    let rows = [
        "1/2/2027 0:05,web,1,0.5,1073741824,5",
        "2027-01-02T00:05:00Z,web,1,0,5,1073741824,5",
        "2027-01-02T00:05:00Z,web,1,0.5,\"1,073,741,824\",5",
        "2027-01-02T00:05:00Z,web,1,500m,1073741824,5",
        "2027-01-02T00:05:00Z,web,1,NaN,1073741824,5",
        "2027-01-02T00:05:00Z,web,1,-1,1073741824,5",
        "2027-01-02T00:05:00Z,web,1,500,1073741824,5",
        "2027-01-02T00:05:00Z,web,1,0.5,1,0.5",
        "2027-01-02T00:05:00Z,,1,0.5,1073741824,5",
        "2027-01-02T00:05:00Z,web,1,0.5",
        "2027-01-01T00:00:00Z,web,0.5,0.4,1000000000,5",
    ];
    let whole_files = [&b""[..], HEADER.as_bytes(), b"time,workload,cpu,memory\n", b"\x1f\x8b\x08\x00\xff"];
    let files = rows.map(|row| format!("{FILE}{row}\n").into_bytes()).into_iter().chain(whole_files.map(Vec::from));
    let mut refusals = String::new();
    for file in files {
        writeln!(refusals, "{}", csv::read(&file).unwrap_err()).unwrap();
    }
    insta::assert_snapshot!(refusals);
}

#[test]
fn a_file_that_a_spreadsheet_has_cut_short_is_refused() {
    let with_rows = |rows: usize| csv::read((FILE.to_owned() + &",\n".repeat(rows - FILE.lines().count())).as_bytes());
    assert!(matches!(with_rows(1 << 20), Err(csv::CsvError::CutShort)));
    assert!(with_rows((1 << 20) + 1).is_ok());
}

#[test]
fn a_lease_whose_pods_come_and_go_crowds_out_no_other() {
    let reading = |name| Reading { name, cpu_limit: 1, memory_limit: 1, cpu_used: Some(1.0), ..Reading::default() };
    let names = (0..MAX_STORED_WORKLOADS).map(|number| format!("churn/web-{number}")).chain(["other/web".into()]);
    let mut builder = BlockBuilder::new(0, 300);
    builder.add_interval(0, &names.map(reading).collect::<Vec<_>>(), &[]);
    assert_eq!(builder.block().workloads.last().unwrap().name, "other/web");
}

#[test]
fn a_block_of_format_1_opens_and_a_damaged_or_newer_one_does_not() {
    let stored = data_encoding::BASE64.decode(include_bytes!("../../tests/formats/1/usage-block.txt").trim_ascii());
    let block = UsageBlock::unpack(&stored.unwrap()).unwrap();
    insta::assert_snapshot!(format!("{block:?}").replace("Series", "\nSeries"));
    assert!(matches!(UsageBlock::unpack(&block.pack()[..20]), Err(BlockError::Damaged)));
    assert!(matches!(UsageBlock::unpack(&UsageBlock { format: 99, ..block }.pack()), Err(BlockError::Newer(_))));
}

#[test]
fn the_fullest_block_fits_a_secret() {
    let mut rng = fastrand::Rng::with_seed(1);
    let name = |rng: &mut fastrand::Rng, length| (0..length).map(|_| rng.digit(32)).collect::<String>();
    let names: Vec<_> = (0..2 * MAX_STORED_WORKLOADS).map(|_| name(&mut rng, 45 + 1 + 63 + 3)).collect();
    let mut builder = BlockBuilder::new(0, 300);
    for slot in 0..SLOTS_PER_BLOCK {
        let noisy = |name: &String| Reading {
            name: name.clone(),
            node: name.chars().take(20).collect(),
            cpu_limit: 1000,
            memory_limit: 1000,
            cpu_used: Some(rng.f64() * 1000.0),
            memory_used: Some(rng.f64() * 1000.0),
            ..Reading::default()
        };
        let readings: Vec<_> = names.iter().map(noisy).collect();
        builder.add_interval(slot, &readings, &readings[..1000]);
    }
    let block = builder.block();
    assert_eq!(block.workloads.len(), MAX_STORED_WORKLOADS);
    assert!(block.pack().len() < 1 << 20, "{}", block.pack().len());
}

/// One lease with two replicas of 1 CPU and 1 GiB, at level 2, on a node with 4 CPUs and 1.5 GiB.
struct SmallCluster {
    world: World,
    ledger: Ledger,
    guard: Guard,
}

impl SmallCluster {
    fn new() -> Self {
        let mut world = World::new(&[("cpu-commit-level", "2"), ("memory-commit-level", "4")]);
        world.deploy(&json!({"web": {"count": 2}})).unwrap();
        let mut cluster = Self { world, ledger: Ledger::default(), guard: Guard::default() };
        cluster.set_memory("1.5Gi");
        cluster
    }

    fn set_memory(&mut self, size: &str) {
        let node = Node::read(&node("node", &json!({"memory": size}), &Value::Null));
        self.ledger.set_object("node", Some(LedgerObject::Node(node.into())));
        let namespace = self.namespace();
        let allocation =
            lease_allocation::of(&self.world.observed, self.ledger.claims_of(&namespace), &self.world.settings);
        self.ledger.set_allocation(&namespace, allocation);
    }

    fn namespace(&self) -> LeaseNamespace {
        LeaseNamespace::of(&self.world.id)
    }

    fn leases(&self) -> [(LeaseNamespace, Arc<Observed>); 1] {
        [(self.namespace(), Arc::new(self.world.observed.clone()))]
    }

    fn first_pod(&mut self) -> &mut Pod {
        Arc::make_mut(self.world.observed.pods.get_mut("web-0").unwrap())
    }

    /// A sample in which the first pod, and so the node, uses this much.
    fn sample(&self, cpu: &str, memory: &str) -> Sample {
        let usage = json!({"cpu": cpu, "memory": memory});
        let mut sample = Sample::default();
        sample.add_node(lenient::read(&json!({"metadata": {"name": "node"}, "usage": usage})));
        for namespace in [self.namespace().as_str(), "kube-system"] {
            sample.add_pod(lenient::read(
                &json!({"metadata": {"namespace": namespace, "name": "web-0"}, "containers": [{"usage": usage}]}),
            ));
        }
        sample
    }

    /// Shows the guard `sample` a number of `times`, and says why the node is then not sold.
    fn observe(&mut self, sample: &Sample, times: usize) -> Option<&'static str> {
        for _ in 0..times {
            let by_leases = sample.leases_by_node(&self.leases());
            self.guard.observe(sample, &by_leases, &self.ledger, &self.world.settings.usage, self.world.now);
        }
        self.ledger.set_object("busy", Some(LedgerObject::BusyNodes(self.guard.busy_nodes())));
        self.ledger.obstacle_to_sale(self.ledger.node("node").unwrap())
    }

    fn harm(&self) -> Option<String> {
        let harm = harm::latest(&self.leases(), &self.ledger, &self.guard.short_of_memory_at, self.world.now);
        harm.map(|harm| harm.description.replace(self.namespace().as_str(), "NAMESPACE"))
    }
}

#[test]
fn an_interval_has_the_mean_cpu_the_highest_memory_and_each_kill_once() {
    let mut cluster = SmallCluster::new();
    let mut recorder = Recorder::new(Timestamp::UNIX_EPOCH);
    let capacities = BTreeMap::from([("node".to_owned(), Amounts::read(&json!({"cpu": "4", "memory": "2Gi"})))]);
    cluster.first_pod().last_stop = Some((cluster.world.now, "OOMKilled".into()));
    for (cpu, memory) in [("100m", "300"), ("500000000n", "100")] {
        recorder.add(&cluster.sample(cpu, memory), &cluster.leases(), &capacities);
    }
    let first = recorder.finish();
    let expected = Reading {
        name: format!("{}/web/0", cluster.namespace()),
        node: "node".into(),
        cpu_limit: 1000,
        memory_limit: 1 << 30,
        cpu_used: Some(300.0),
        memory_used: Some(300.0),
        was_oom_killed: true,
        ..Reading::default()
    };
    assert_eq!(first.workloads, [expected]);
    assert_eq!((first.nodes[0].cpu_limit, first.nodes[0].cpu_used), (4000, Some(300.0)));

    recorder.add(&cluster.sample("0", "0"), &cluster.leases(), &capacities);
    assert!(!recorder.finish().workloads[0].was_oom_killed);
}

#[test]
fn a_node_is_not_sold_while_its_real_use_is_near_its_size() {
    let mut cluster = SmallCluster::new();
    let [full, nearly_full, calm] = ["1.4Gi", "1.32Gi", "1.2Gi"].map(|memory| cluster.sample("1", memory));
    assert_eq!(cluster.observe(&nearly_full, 1), None);
    assert_eq!(cluster.observe(&full, 1), Some("near its memory size in real use"));
    assert!(cluster.observe(&nearly_full, 1).is_some());
    assert_eq!(cluster.observe(&calm, 1), None);

    let spinning = cluster.sample("4", "1Gi");
    assert_eq!(cluster.observe(&spinning, 3), None, "a short peak of CPU");
    assert_eq!(cluster.observe(&spinning, 2), Some("near its CPU size in real use"));
    assert!(cluster.observe(&Sample::default(), 4).is_some());
    assert_eq!(cluster.observe(&Sample::default(), 1), None, "the metrics API is down");

    cluster.world.settings.usage.busy_memory_percent = 0;
    assert_eq!(cluster.observe(&full, 1), None);
}

#[test]
fn a_busy_node_refuses_new_leases_and_changes_nothing_for_its_own() {
    let mut cluster = SmallCluster::new();
    let update = |cluster: &mut SmallCluster| {
        let services = json!({"web": {"count": 2, "env": ["NEW=1", "LEASEHOLD_POLICY={surge: 1}"]}});
        let command = LeaseCommand::deploy(sdl(&services), None);
        let mut change = cluster.world.decide(command).unwrap();
        let World { observed, settings, now, .. } = &cluster.world;
        Admission { observed, ledger: &cluster.ledger, settings, now: *now }.admit(&mut change).unwrap();
        change.spec.revisions.pop().unwrap().allowance
    };
    let with_room = update(&mut cluster);
    assert_ne!(with_room, SurgeAllowance::default());
    cluster.observe(&cluster.sample("1", "1.5Gi"), 1);
    assert_eq!(update(&mut cluster), with_room);

    let World { settings, now, .. } = &cluster.world;
    let projected = ProjectedCluster::new(&cluster.ledger, settings, *now, Requester::default());
    let (_, shortfalls) = projected.fit(&demand(&json!({"web": {}}), settings));
    assert_eq!(shortfalls[0].message, "each node that offers what it needs is near its memory size in real use");
    assert_eq!(projected.inventory(None).room(&settings.commit), []);
}

#[test]
fn a_kill_under_memory_pressure_is_harm_on_a_cordoned_node_too() {
    let mut cluster = SmallCluster::new();
    cluster.first_pod().last_stop = Some((cluster.world.now, "OOMKilled".into()));
    let mut short = node("node", &json!({"memory": "1.5Gi"}), &Value::Null);
    short["spec"] = json!({"unschedulable": true});
    for (pressure, is_harm) in [("False", false), ("True", true)] {
        short["status"]["conditions"] =
            json!([{"type": "Ready", "status": "True"}, {"type": "MemoryPressure", "status": pressure}]);
        cluster.ledger.set_object("node", Some(LedgerObject::Node(Node::read(&short).into())));
        assert_eq!(cluster.harm().is_some(), is_harm);
    }
}

#[test]
fn only_a_kill_on_an_overcommitted_node_that_is_short_of_memory_is_harm() {
    let mut cluster = SmallCluster::new();
    cluster.first_pod().last_stop = Some((cluster.world.now, "OOMKilled".into()));
    cluster.observe(&cluster.sample("1", "1Gi"), 1);
    assert_eq!(cluster.harm(), None, "it has only reached its own limit");
    cluster.observe(&cluster.sample("1", "1.45Gi"), 1);
    assert_eq!(cluster.harm().unwrap(), "pod NAMESPACE/web-0 was OOM-killed on node, which ran short of memory");
    cluster.set_memory("2Gi");
    assert_eq!(cluster.harm(), None, "nothing is over-committed");

    let mut cluster = SmallCluster::new();
    cluster.first_pod().evicted = true;
    assert_eq!(cluster.harm(), None, "it was drained, or has filled its disk");
    cluster.first_pod().memory_eviction = Some(MemoryEviction { node: "node".into(), at: cluster.world.now }.into());
    assert!(cluster.harm().unwrap().contains("was evicted on node"));
    cluster.world.now = add_duration(cluster.world.now, Duration::from_mins(5));
    assert_eq!(cluster.harm(), None, "it is old");
}
