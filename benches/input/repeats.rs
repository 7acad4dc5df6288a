//! Files that repeat one short item as often as they can, in each place where a file takes a list or a mapping.

use std::fmt::Write;

const MAX_FILE_BYTES: usize = 1 << 20;
/// How many items a file has: as many as fit, and numbers just within the limit on values, for items of one to three.
const COUNTS: [usize; 4] = [usize::MAX, 110_000, 58_000, 38_000];
const RESOURCES: &str = "cpu: {units: 1}, memory: {size: 1Gi}";

/// Items of a list. `#` stands for the item's number.
const ITEMS: [&str; 7] = ["1", "{}", "null", r#""x#""#, r#"{"x#":1}"#, "&a#", r#"{"port":1,"to":[{}]}"#];
/// Entries of a mapping.
const ENTRIES: [&str; 5] = [r#""a":1"#, r#""x#":1"#, r#""x#":{}"#, "x#", r#""x#":{"y":{}}"#];

/// Files in which `@` stands for the items of a list, or `%` for the entries of a mapping.
fn frames() -> Vec<String> {
    let in_manifest = [
        r#""env":[@]"#,
        r#""expose":[@]"#,
        r#""expose":[{"hosts":[@]}]"#,
        r#""params":{"storage":[@]}"#,
        r#""resources":{"storage":[@]}"#,
        r#""resources":{"gpu":{"attributes":[@]}}"#,
        "%",
    ];
    let mut frames =
        Vec::from(["[@]", "{%}", "a: [@]", "a: [[@]]", "a: {%}", r#"[{"services":[@]}]"#].map(String::from));
    frames.extend(in_manifest.map(|part| format!(r#"[{{"services":[{{{part}}}]}}]"#)));

    let sdl = |services: &str, storage: &str, placement: &str, top: &str| {
        format!(
            "version: '2.0'\nservices: {{{services}}}\ndeployment: {{web: {{dc: {{profile: web, count: 1}}}}}}\n{top}\n\
             profiles:\n  compute: {{web: {{resources: {{{RESOURCES}, storage: {storage}}}}}}}\n  \
             placement: {{dc: {{pricing: {{web: {{denom: uact, amount: 1}}}}, {placement}}}}}\n"
        )
    };
    let volume = "{size: 1Gi}";
    let web = |more: &str| format!("web: {{image: a, expose: [{{port: 80, to: [{{global: true}}]}}], {more}}}");
    for part in [
        "env: [@]",
        "args: [@]",
        "dependencies: [@]",
        "params: {storage: {%}}",
        "params: {permissions: {read: [@]}}",
        "%",
    ] {
        frames.push(sdl(&web(part), volume, "", ""));
    }
    for services in ["%", "web: {expose: [@]}", "web: {expose: [{port: 80, accept: [@], to: [{}, {}]}]}"] {
        frames.push(sdl(services, volume, "", ""));
    }
    frames.push(sdl(&web(""), "[@]", "", ""));
    frames.push(sdl(&web(""), "{size: 1Gi}, gpu: {units: 1, attributes: {vendor: {nvidia: [@]}}}", "", ""));
    frames.push(sdl(&web(""), volume, "attributes: {%}", ""));
    frames.push(sdl(&web(""), volume, "", "endpoints: {%}"));
    frames.extend(["deployment: {%}", "profiles: {compute: {%}}", "profiles: {placement: {%}}"].map(String::from));
    frames.push("profiles: {placement: {dc: {pricing: {%}}}}".into());
    frames
}

/// Every frame with every item or entry, at each of the [`COUNTS`]. Each file comes with a name.
pub fn all() -> impl Iterator<Item = (String, String)> {
    frames().into_iter().flat_map(|frame| {
        let (marker, pieces) = if frame.contains('@') { ('@', &ITEMS[..]) } else { ('%', &ENTRIES[..]) };
        let mut files = Vec::new();
        for piece in pieces {
            files.extend(COUNTS.map(|count| {
                let (filling, count) = repeat(piece, count, MAX_FILE_BYTES - frame.len());
                (format!("{count} of `{piece}` in {frame:?}"), frame.replace(marker, &filling))
            }));
        }
        files.dedup();
        files
    })
}

/// Joins up to `count` copies of `piece` within `max_bytes`, and says how many there are.
fn repeat(piece: &str, count: usize, max_bytes: usize) -> (String, usize) {
    let mut text = String::new();
    let mut written = 0;
    while written < count && text.len() + piece.len() + 8 < max_bytes {
        let separator = if written == 0 { "" } else { "," };
        write!(text, "{separator}{}", piece.replace('#', &format!("{written:x}"))).unwrap();
        written += 1;
    }
    (text, written)
}
