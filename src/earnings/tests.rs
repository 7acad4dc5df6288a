//! The books against a chain whose every block is counted one by one.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp, civil::Date, tz::Offset};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, json};

use super::{
    booking::Facts,
    report::{Grouping, Period, Report},
};
use crate::{
    lease::LeaseId,
    manifest::money::{Coin, Decimal},
    market::facts::{ChainLease, LeaseLife, ReclamationNotice},
    record::{
        earnings::{self, Books, ChainPoint, ClosedDay, Day, EarningsError, Figures},
        market::PaidFee,
    },
};

/// A block every ten minutes makes a day of 144 blocks.
const BLOCK_SECONDS: i64 = 600;
const OFFSET: Offset = Offset::constant(-8);

fn point(height: u64) -> ChainPoint {
    let start: Timestamp = "2030-01-01T00:05:00Z".parse().unwrap();
    ChainPoint { height, time: start + SignedDuration::from_secs(BLOCK_SECONDS * i64::try_from(height).unwrap()) }
}

fn day_of(height: u64) -> Date {
    OFFSET.to_datetime(point(height).time).date()
}

/// A lease of one of two owners, which pays `price` for each block after `created_at`, up to and including `closed_on`.
fn lease(dseq: u64, price: u64, created_at: u64, closed_on: u64) -> ChainLease {
    let example = LeaseId::example();
    let owner = if dseq.is_multiple_of(2) { example.owner() } else { example.provider() };
    ChainLease {
        id: format!("{owner}/{dseq}/1/1/{}", example.provider()).parse().unwrap(),
        state: "closed".into(),
        price: Some(Coin::new(Decimal::whole(price), "uact")),
        withdrawn: None,
        notice: ReclamationNotice::NotOwed,
        reclamation_reason: String::new(),
        life: LeaseLife { created_at: Some(created_at), closed_on: Some(closed_on), close_reason: "owner".into() },
    }
}

/// `lease` as a node shows it at `height`, if it exists by then.
fn seen_at(lease: &ChainLease, height: u64) -> Option<ChainLease> {
    let mut seen = lease.clone();
    if lease.life.closed_on > Some(height) {
        seen.state = "active".into();
        seen.life = LeaseLife { created_at: lease.life.created_at, ..LeaseLife::default() };
    }
    (lease.life.created_at <= Some(height)).then_some(seen)
}

/// A leader's books, with the days that it has closed.
struct Ledger {
    books: Books,
    closed: BTreeMap<Date, Day>,
}

impl Ledger {
    fn new(start: u64) -> Self {
        Self { books: Books::new(point(start), OFFSET), closed: BTreeMap::new() }
    }

    /// Takes a round at `height`, from a listing that was read at `listed_at`. The books go through their Secret.
    fn round(&mut self, leases: &[ChainLease], height: u64, listed_at: u64, fees: &[PaidFee]) {
        let listed = leases.iter().filter_map(|lease| seen_at(lease, listed_at)).filter(|lease| !lease.has_ended());
        let open: BTreeMap<_, _> = listed.map(|lease| (lease.id.clone(), lease)).collect();
        let look_up =
            |id: &LeaseId| leases.iter().find(|lease| lease.id == *id).and_then(|lease| seen_at(lease, height));
        let looked_up: Vec<_> = self.books.unlisted(&open).map(|id| (id.clone(), look_up(id))).collect();
        let facts = Facts {
            latest: point(height),
            open: &open,
            open_at: listed_at,
            looked_up: &looked_up,
            fees,
            offset: OFFSET,
        };
        self.books.book(&facts);
        for day in self.books.close_days(OFFSET) {
            assert!(self.closed.insert(day.date, day.owners).is_none(), "{} was closed twice", day.date);
        }
        self.books = earnings::read(&self.books.to_secret()).unwrap();
    }

    fn days(&self) -> impl Iterator<Item = (&Date, &Day)> {
        self.closed.iter().chain(&self.books.days)
    }

    fn total(&self) -> Figures {
        let mut total = Figures::default();
        self.days().flat_map(|(_, day)| day.values()).for_each(|figures| total.add(figures));
        total
    }
}

#[test]
fn each_block_is_booked_once_on_its_day_through_lagging_nodes_and_outages() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let start = 100;
        let end = 1100;
        // An outage hides a lease that begins and ends within it, so each lasts longer than any.
        let leases: Vec<ChainLease> = (1..20)
            .map(|dseq| {
                let created_at = random.u64(1..end);
                lease(dseq, random.u64(1..1000), created_at, created_at + random.u64(310..900))
            })
            .collect();
        let mut ledger = Ledger::new(start);
        let mut height = start;
        ledger.round(&leases, height, height, &[]);
        let is_lagging = seed % 2 == 1;
        while height < end {
            height = (height + if random.u32(0..20) == 0 { 300 } else { random.u64(0..5) }).min(end);
            ledger.round(&leases, height, height - if is_lagging { random.u64(0..4) } else { 0 }, &[]);
        }
        ledger.round(&leases, end, end, &[]);

        let mut expected = BTreeMap::<(Date, String), u128>::new();
        for lease in &leases {
            let first = lease.life.created_at.unwrap().max(start) + 1;
            for height in first..=lease.life.closed_on.unwrap().min(end) {
                *expected.entry((day_of(height), lease.id.owner().to_string())).or_default() +=
                    lease.price.as_ref().unwrap().amount.floor();
            }
        }
        let total = ledger.total();
        assert_eq!(total.income.amount_of("uact").floor(), expected.values().sum::<u128>(), "seed {seed}");
        let count_within = |height: fn(&LeaseLife) -> Option<u64>| {
            leases.iter().filter(|lease| (start + 1..=end).contains(&height(&lease.life).unwrap())).count()
        };
        assert_eq!(total.opened as usize, count_within(|life| life.created_at), "seed {seed}");
        assert_eq!(total.closes.values().sum::<u32>() as usize, count_within(|life| life.closed_on), "seed {seed}");
        for (date, day) in ledger.days() {
            for (owner, figures) in day {
                let booked = figures.income.amount_of("uact").floor();
                let exact = expected.get(&(*date, owner.clone())).copied().unwrap_or(0);
                // A day's end is placed to within one block, for which the owner's ten leases pay under 1,000 each.
                assert!(booked.abs_diff(exact) < 10_000, "seed {seed}, {date}: {booked} for {exact}");
            }
        }
    }
}

#[test]
fn a_fee_is_shared_in_whole_units_and_booked_once() {
    let paid = |hash: &str, messages: &[(&str, u32)]| PaidFee {
        hash: hash.into(),
        at: Time(point(1).time),
        fee: Coin::new(Decimal::whole(1000), "uakt"),
        messages: messages.iter().map(|(owner, count)| ((*owner).into(), *count)).collect(),
    };
    let fees = [paid("bids", &[("a", 1), ("b", 2)]), paid("certificate", &[])];
    let mut ledger = Ledger::new(0);
    assert!(ledger.books.is_due(&BTreeMap::new(), &fees, point(1).time, OFFSET));
    for height in 1..4 {
        ledger.round(&[], height, height, &fees);
    }
    assert!(!ledger.books.is_due(&BTreeMap::new(), &fees, point(4).time, OFFSET));
    let shares: Vec<_> = ledger.books.days[&day_of(1)]
        .iter()
        .map(|(owner, day)| (owner.as_str(), day.fees.amount_of("uakt").floor()))
        .collect();
    assert_eq!(shares, [("", 1000), ("a", 333), ("b", 667)]);
}

#[test]
fn a_lease_that_a_node_does_not_know_for_a_while_is_booked_once() {
    let leases = [lease(2, 10, 5, 4000)];
    let mut ledger = Ledger::new(0);
    ledger.round(&leases, 10, 10, &[]);
    ledger.round(&[], 2000, 2000, &[]);
    assert!(!ledger.books.is_due(&BTreeMap::new(), &[], point(2000).time, OFFSET));
    for height in [3500, 5000] {
        ledger.round(&leases, height, height, &[]);
    }
    let total = ledger.total();
    assert_eq!((total.income.amount_of("uact").floor(), total.opened, total.closes.len()), (39_950, 1, 1));
}

#[test]
fn blocks_that_the_funds_did_not_cover_are_unpaid() {
    let withdrawn = Some(Coin::new(Decimal::whole(70), "uact"));
    let leases = [ChainLease { state: "insufficient_funds".into(), withdrawn, ..lease(2, 10, 5, 15) }];
    let mut ledger = Ledger::new(0);
    for height in [10, 20] {
        ledger.round(&leases, height, height, &[]);
    }
    let total = ledger.total();
    assert_eq!([&total.income, &total.unpaid].map(|coins| coins.amount_of("uact").floor()), [100, 30]);
    assert_eq!(total.closes, [("insufficient_funds".into(), 1)].into());
}

#[test]
fn a_report_has_the_days_that_were_asked_for_with_the_best_payer_first() {
    let leases = [lease(1, 1, 0, 1000), lease(2, 5, 0, 1000)];
    let mut ledger = Ledger::new(0);
    ledger.round(&leases, 400, 400, &[]);
    let period = Period::parse("yesterday", "Yesterday", day_of(400)).unwrap();
    let mut report = Report::new(period, Grouping::Owner, None);
    ledger.days().for_each(|(date, day)| report.add(*date, day));
    let rows: Vec<_> =
        report.into_rows().into_iter().map(|row| (row.owner, row.figures.income.amount_of("uact").floor())).collect();
    assert_eq!(rows, [(leases[1].id.owner().to_string(), 720), (leases[0].id.owner().to_string(), 144)]);

    assert_eq!(Period::parse("", "", day_of(400)).unwrap().days().count(), 30);
    for (from, to) in
        [("today", "yesterday"), ("2020-01-01", ""), ("2030-02-30", ""), ("", "soon"), ("-009999-01-01", "9999-12-31")]
    {
        assert!(Period::parse(from, to, day_of(400)).is_err(), "{from} to {to}");
    }
}

#[test]
fn books_of_format_1_open_and_damaged_or_newer_ones_do_not() {
    let secrets: Vec<Value> = serde_json::from_slice(&std::fs::read("tests/formats/1/earnings.json").unwrap()).unwrap();
    let books: Books = earnings::read(&secrets[0]).unwrap();
    let day: ClosedDay = earnings::read(&secrets[1]).unwrap();
    insta::assert_snapshot!(serde_json::to_string_pretty(&json!([books, day])).unwrap());

    let with_data =
        |bytes: &[u8]| json!({"metadata": {"name": "x"}, "data": {"earnings": data_encoding::BASE64.encode(bytes)}});
    assert_eq!(earnings::read::<Books>(&with_data(b"cut")), Err(EarningsError::Damaged("x".into())));
    let newer = with_data(&miniz_oxide::deflate::compress_to_vec_zlib(br#"{"format": 2}"#, 1));
    assert!(matches!(earnings::read::<Books>(&newer), Err(EarningsError::Newer { .. })));
}
