//! An interface as a list of named items, and the rule for what breaks it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

/// Marks a property that an item demands of its user, such as a required flag.
const DEMAND: char = '!';
const SEPARATOR: &str = " ->";

/// Commands, flags, keys and fields, each with its properties. As text it has an item on each line.
#[derive(Default)]
pub struct Interface(BTreeMap<String, BTreeSet<String>>);

impl Interface {
    pub fn parse(text: &str) -> Self {
        let mut interface = Self::default();
        for line in text.lines() {
            let (item, properties) = line.split_once(SEPARATOR).unwrap();
            interface.add(item).extend(properties.split_whitespace().map(String::from));
        }
        assert!(!interface.0.is_empty());
        interface
    }

    /// Notes that the item exists, and gives its properties.
    pub fn add(&mut self, item: &str) -> &mut BTreeSet<String> {
        self.0.entry(item.into()).or_default()
    }

    /// Notes something that a user of the item may rely on. A later release must keep it.
    pub fn offer(&mut self, item: &str, property: impl fmt::Display) {
        self.add(item).insert(property.to_string().replace(' ', "_"));
    }

    /// Notes something that a user of the item must do. A later release may drop it, and must add no other.
    pub fn demand(&mut self, item: &str, property: impl fmt::Display) {
        self.offer(item, format!("{DEMAND}{property}"));
    }

    /// The ways in which this interface fails a user of `released`.
    pub fn breaks(&self, released: &Self) -> Vec<String> {
        let mut breaks = Vec::new();
        for (item, then) in &released.0 {
            let Some(now) = self.0.get(item) else {
                breaks.push(format!("{item} is gone"));
                continue;
            };
            for lost in then.difference(now).filter(|property| !property.starts_with(DEMAND)) {
                breaks.push(format!("{item} has lost {lost}"));
            }
            for added in now.difference(then).filter_map(|property| property.strip_prefix(DEMAND)) {
                breaks.push(format!("{item} now demands {added}"));
            }
        }
        breaks
    }
}

impl fmt::Display for Interface {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (item, properties) in &self.0 {
            write!(f, "{item}{SEPARATOR}")?;
            for property in properties {
                write!(f, " {property}")?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

#[test]
fn only_a_loss_or_a_new_demand_is_a_break() {
    let released = Interface::parse("a -> string !old\nb ->");
    let breaks = |today: &str| Interface::parse(today).breaks(&released);
    assert_eq!(breaks("a -> string more\nb ->\nc -> !new"), [""; 0]);
    assert_eq!(breaks("a -> integer !old !new"), ["a has lost string", "a now demands new", "b is gone"]);
}
