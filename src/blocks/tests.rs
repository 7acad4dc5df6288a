//! What blocks meet, and what they refuse.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    command::{BlockAction, BlockCommand, Consequence},
    image::ImagePattern,
    rules,
    target::Target,
};
use crate::{
    base::rejection::Rejection,
    intake::request::LeaseCommand,
    lease::LeaseNamespace,
    record::{audit::Actor, blocks::BlockKind},
    simulator::instant::World,
};

const DIGEST: &str = "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

fn matches(pattern: &str, image: &str) -> bool {
    ImagePattern::parse(pattern).unwrap().matches(image)
}

#[test]
fn each_spelling_of_an_image_is_the_same_pattern_and_matches_every_other() {
    let spellings = [
        "xmrig",
        "library/xmrig",
        "docker.io/xmrig",
        "docker.io/library/xmrig",
        "index.docker.io/library/xmrig",
        "registry-1.docker.io/xmrig",
        "DOCKER.io:443/library/xmrig",
        "docker.io./library/xmrig",
    ];
    for pattern in spellings {
        assert_eq!(ImagePattern::parse(pattern).unwrap().to_string(), "docker.io/library/xmrig");
        for name in spellings {
            for image in
                [name.to_owned(), format!("{name}:6"), format!("{name}@{DIGEST}"), format!("{name}:6@{DIGEST}")]
            {
                assert!(matches(pattern, &image), "{pattern} and {image}");
            }
        }
    }
}

#[test]
fn a_pattern_means_the_same_once_it_is_stored() {
    for written in ["cache:443/app", "cache./app", "./v/app"] {
        let stored = ImagePattern::parse(written).unwrap().to_string();
        assert!(matches(&stored, written) && !matches(&stored, "cache/app"), "{written} is stored as {stored}");
    }
}

#[test]
fn a_pattern_matches_no_more_than_it_says() {
    let with_digest = format!("ghcr.io/a/b:1@{DIGEST}");
    let cases = [
        ("xmrig", "xmrig2", false),
        ("xmrig", "someone/xmrig", false),
        ("xmrig", "ghcr.io/xmrig", false),
        ("xmrig*", "docker.io/library/xmrig2", true),
        ("xmrig*", "someone/xmrig", false),
        ("*/xmrig", "xmrig", true),
        ("*/xmrig", "localhost:5000/a/b/xmrig:1", true),
        ("**xmrig**", "ghcr.io/a/my-xmrig-build", true),
        ("library/*", "someone/else", false),
        ("ghcr.io/acme/*", "ghcr.io:443/acme/a/b", true),
        ("ghcr.io/acme/*", "ghcr.io/acme2/a", false),
        ("localhost:5000/a", "localhost:5000/a:1", true),
        ("localhost:5000/a", "localhost:5001/a", false),
        ("nginx:latest", "nginx", true),
        ("nginx:1.*", "nginx:1.27", true),
        ("nginx:1.27", "nginx:1.28", false),
        (DIGEST, &with_digest, true),
        (DIGEST, "ghcr.io/a/b:1", false),
        (&with_digest, &with_digest.replace(":1@", ":other@"), true),
    ];
    for (pattern, image, expected) in cases {
        assert_eq!(matches(pattern, image), expected, "{pattern} and {image}");
        let canonical = ImagePattern::parse(pattern).unwrap().to_string();
        assert_eq!(matches(&canonical, image), expected, "{canonical} and {image}");
    }
    for bad in
        ["", " ", "a b", "a:", ":1", "a@", "a@sha256:12", "https://ghcr.io/a", "a/", "[a]", "ü", &"a".repeat(250)]
    {
        assert!(ImagePattern::parse(bad).is_err(), "{bad}");
    }
}

#[test]
fn a_host_is_read_as_an_abuse_report_has_it() {
    let canonical = |text| Target::parse(BlockKind::Host, text).map(|target| target.to_string()).ok();
    for text in ["shop.example.com", " Shop.Example.COM. ", "https://shop.example.com:443/login?a=b"] {
        assert_eq!(canonical(text).as_deref(), Some("shop.example.com"));
    }
    assert_eq!([".example.com", "*.example.com"].map(canonical), [(); 2].map(|()| Some("*.example.com".to_owned())));
    assert_eq!(["", "*", "*.", "a b", "a.*.com"].map(canonical), [const { None }; 5]);
}

fn add(kind: BlockKind, value: &str, suspend: bool) -> BlockCommand {
    let action = BlockAction::Add { reason: "abuse".into(), suspend };
    BlockCommand { kind, value: value.into(), action, actor: Actor::operator("token", None) }
}

fn block(world: &mut World, kind: BlockKind, value: &str) {
    world.blocks = add(kind, value, false).decide(&world.blocks, Timestamp::UNIX_EPOCH).unwrap().list;
}

fn shop() -> Value {
    let policy = r#"LEASEHOLD_POLICY={jobs: {close: [{command: [x], image: "acme/cleaner"}]}}"#;
    let expose = json!([{"port": 80, "accept": ["shop.example.com"], "to": [{"global": true}]}]);
    json!({"web": {"image": "acme/shop:1", "env": [policy], "expose": expose}})
}

#[test]
fn a_block_refuses_every_way_to_a_revision_and_no_way_to_stop() {
    let example = World::new(&[]).id;
    let generated = example.generated_host("web", "ingress.test");
    let blocks = [
        (BlockKind::Owner, example.owner().as_str()),
        (BlockKind::Image, "docker.io/acme/shop"),
        (BlockKind::Image, "acme/cleaner"),
        (BlockKind::Host, "shop.example.com"),
        (BlockKind::Host, "*.example.com"),
        (BlockKind::Host, &generated),
    ];
    for (kind, value) in blocks {
        let mut world = World::new(&[]);
        world.deploy(&shop()).unwrap();
        block(&mut world, BlockKind::Host, "*.ample.com");
        world.deploy(&shop()).unwrap();
        block(&mut world, kind, value);

        let leases = [(LeaseNamespace::of(&world.id), world.observed.clone().into())];
        assert_eq!(rules::leases_met(&Target::parse(kind, value).unwrap(), &leases).len(), 1, "{value}");
        let refusals = [
            world.deploy(&shop()),
            world.accept(LeaseCommand::Rollback { revision: Some(1) }),
            world.accept(LeaseCommand::Restart { services: Vec::new(), pull: true }),
        ];
        for refusal in refusals {
            assert!(
                matches!(&refusal, Err(Rejection::Blocked(text)) if text.ends_with(": abuse")),
                "{value}: {refusal:?}"
            );
        }
        world.accept(LeaseCommand::Suspend { reason: String::new() }).unwrap();
        world.accept(LeaseCommand::Close { reason: String::new(), is_unpaid: false }).unwrap();
    }
}

#[test]
fn a_tenant_may_update_away_from_a_blocked_image() {
    let mut world = World::new(&[]);
    world.deploy(&shop()).unwrap();
    block(&mut world, BlockKind::Image, "acme/*");
    world.deploy(&json!({"web": {"image": "nginx"}})).unwrap();
    let leases = [(LeaseNamespace::of(&world.id), world.observed.into())];
    assert_eq!(rules::leases_met(&Target::parse(BlockKind::Image, "acme/*").unwrap(), &leases), []);
}

#[test]
fn unblocking_resumes_only_what_a_block_suspended_and_no_other_meets() {
    let consequence_of_unblocking = |suspension: Option<&str>, other_block: Option<&str>| {
        let mut world = World::new(&[]);
        world.deploy(&shop()).unwrap();
        let command = add(BlockKind::Image, "acme/shop", true);
        let change = command.decide(&world.blocks, world.now).unwrap();
        let Some(Consequence::Suspend { reason }) = command.consequence(&change, &world.observed) else { panic!() };
        world.submit(LeaseCommand::Suspend { reason: suspension.map_or(reason, Into::into) }).unwrap();
        world.blocks = change.list;
        if let Some(host) = other_block {
            block(&mut world, BlockKind::Host, host);
        }
        let removal = BlockCommand {
            value: "docker.io/acme/shop".into(),
            action: BlockAction::Remove { resume: true },
            ..command
        };
        removal.consequence(&removal.decide(&world.blocks, world.now).unwrap(), &world.observed)
    };
    assert_eq!(consequence_of_unblocking(None, None), Some(Consequence::Resume));
    let of_an_earlier_block = "the provider has blocked the host a.test: spam";
    assert_eq!(consequence_of_unblocking(Some(of_an_earlier_block), None), Some(Consequence::Resume));
    assert_eq!(consequence_of_unblocking(Some("unpaid invoice"), None), None);
    assert!(matches!(consequence_of_unblocking(None, Some("*.example.com")), Some(Consequence::StillBlocked(_))));
}

#[test]
fn a_host_of_the_revision_that_a_lease_falls_back_to_is_met_without_its_route() {
    let mut world = World::new(&[]);
    world.deploy(&shop()).unwrap();
    world.deploy(&json!({"web": {"image": "missing"}})).unwrap();
    world.observed.objects.retain(|(kind, _), _| !kind.is_route());
    block(&mut world, BlockKind::Host, "*.example.com");
    assert!(matches!(world.blocks.check_lease(&world.observed), Err(Rejection::Blocked(_))));
}

#[test]
fn the_longest_block_makes_a_reason_that_a_suspension_takes() {
    let action = BlockAction::Add { reason: "r".repeat(200), suspend: true };
    let command = BlockCommand { action, ..add(BlockKind::Image, &format!("a.io/{}", "a".repeat(250)), true) };
    let mut world = World::new(&[]);
    world.deploy(&shop()).unwrap();
    let change = command.decide(&world.blocks, world.now).unwrap();
    world.accept(LeaseCommand::Suspend { reason: change.block.notice() }).unwrap();
    assert_eq!(command.decide(&change.list, Timestamp::MAX).unwrap().list, change.list);
}
