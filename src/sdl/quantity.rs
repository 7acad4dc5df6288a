//! CPU amounts and sizes, read as the TypeScript client reads them.

use crate::{
    base::{
        diagnostic::quote,
        document::reader::{DocumentReader, Field},
    },
    manifest::decimal,
};

/// Splits a quantity into its number and the letters after it.
pub(super) fn split(text: &str) -> (&str, &str) {
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    (number, text.strip_prefix(number).unwrap_or_default())
}

/// Multiplies a decimal by `factor`. Amounts past `u64` saturate, and then fail the chain's limits.
fn scale(number: &str, factor: u128) -> Option<u64> {
    decimal::scale(number, factor).map(|scaled| scaled.rounded_up.try_into().unwrap_or(u64::MAX))
}

/// Reads an amount of CPU, written as cores or with `m` as millicores.
pub(super) fn millicores(reader: &mut DocumentReader, field: Option<Field<'_>>) -> Option<u64> {
    let field = field?;
    let text = reader.text(field)?;
    let span = field.span();
    let respelled = field.as_javascript_number();
    let (number, unit) = split(respelled.as_deref().unwrap_or(text));
    let is_milli = unit.eq_ignore_ascii_case("m");
    let amount = scale(number, if is_milli { 1 } else { 1000 });
    let fix = "write cores such as `0.5`, or millicores such as `500m`";
    if amount.is_none() {
        reader.error(span, format!("{} is not an amount of CPU", quote(text)), fix);
    } else if !is_milli && !unit.is_empty() {
        reader.warn(span, format!("{} is read as {number} whole cores", quote(text)), fix);
    }
    amount
}

/// Returns the power of 1000 or 1024 that a lower-case suffix's first letter stands for.
fn power_of(letter: &str) -> Option<u32> {
    (1..).zip(["k", "m", "g", "t", "p", "e"]).find(|(_, known)| *known == letter).map(|(power, _)| power)
}

/// Returns the bytes in one of a size's `suffix`. Its first letter picks the power, and only a following lone `i` makes
/// the base 1024.
pub(super) fn unit_bytes(suffix: &str) -> u128 {
    let suffix = suffix.to_ascii_lowercase();
    let (letter, rest) = suffix.split_at_checked(1).unwrap_or_default();
    let base: u128 = if rest == "i" { 1024 } else { 1000 };
    base.pow(power_of(letter).unwrap_or(0))
}

/// Reads a size in bytes.
pub(super) fn bytes(reader: &mut DocumentReader, field: Option<Field<'_>>) -> Option<u64> {
    let field = field?;
    let text = reader.text(field)?;
    let span = field.span();
    let (number, suffix) = split(text);
    let suffix = suffix.to_ascii_lowercase();
    let (prefix, rest) = suffix.split_at_checked(1).unwrap_or_default();
    let Some(size) = scale(number, unit_bytes(&suffix)) else {
        reader.error(
            span,
            format!("{} is not a size", quote(text)),
            "write a number and a unit with no space, such as `512Mi`",
        );
        return None;
    };
    match power_of(prefix) {
        Some(power) if !matches!(rest, "" | "i" | "b") => reader.warn(
            span,
            format!("{} is read as {number} × 10^{} bytes, not in powers of 1024", quote(text), power * 3),
            format!("write `{number}{}i`", prefix.to_ascii_uppercase()),
        ),
        None if !matches!(suffix.as_str(), "" | "b") => {
            reader.warn(
                span,
                format!("{} has an unknown unit and is read as bytes", quote(text)),
                "use Ki, Mi, Gi or Ti",
            );
        }
        _ => {}
    }
    Some(size)
}
