//! Exact decimal arithmetic: `1.001` cores are 1001 millicores, where floating point gives 1000.

/// A product that is rounded up to a whole number.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Scaled {
    pub rounded_up: u128,
    /// Whether it was whole without rounding.
    pub exact: bool,
}

/// Multiplies a decimal such as `1.5`, `.5` or `1e3` by `factor`. Returns `None` if `text` is no decimal, or is too
/// large.
pub(crate) fn scale(text: &str, factor: u128) -> Option<Scaled> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let (mantissa, exponent) = match text.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, exponent.parse::<i8>().ok()?),
        None => (text, 0),
    };
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let fraction = fraction.trim_end_matches('0');
    let mut digits: u128 = 0;
    for digit in whole.chars().filter(|c| *c != '_').chain(fraction.chars()) {
        digits = digits.checked_mul(10)?.checked_add(digit.to_digit(10)?.into())?;
    }

    // The number is `digits` divided by ten to the power of `places`.
    let mut places = i32::try_from(fraction.len()).ok()? - i32::from(exponent);
    let mut factor = factor;
    // Cancel tens first, or a price with 18 places would overflow.
    while places > 0 && factor >= 10 && factor.is_multiple_of(10) {
        places -= 1;
        factor /= 10;
    }
    let power = 10_u128.checked_pow(places.unsigned_abs())?;
    let product = digits.checked_mul(factor)?;
    Some(if places > 0 {
        Scaled { rounded_up: product.div_ceil(power), exact: product.is_multiple_of(power) }
    } else {
        Scaled { rounded_up: product.checked_mul(power)?, exact: true }
    })
}

/// Multiplies a Kubernetes quantity by `factor`, and rounds up as the scheduler does. Returns `None` if `text` is no
/// quantity.
pub(crate) fn quantity(text: &str, factor: u128) -> Option<u128> {
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let (multiplier, divisor): (u128, u128) = match text.strip_prefix(number)? {
        "" => (1, 1),
        "n" => (1, 1_000_000_000),
        "u" => (1, 1_000_000),
        "m" => (1, 1000),
        "k" => (1000, 1),
        suffix => match suffix.strip_suffix('i') {
            Some(prefix) => (1024_u128.pow(power_of(prefix)?), 1),
            None => (1000_u128.pow(power_of(suffix)?), 1),
        },
    };
    Some(scale(number, multiplier * factor)?.rounded_up.div_ceil(divisor))
}

/// Returns the power of 1000 or 1024 that a unit's prefix stands for.
fn power_of(prefix: &str) -> Option<u32> {
    (1..).zip(["K", "M", "G", "T", "P", "E"]).find(|(_, known)| *known == prefix).map(|(power, _)| power)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_scale_exactly_and_round_up() {
        let scaled = |text, factor| scale(text, factor).map(|scaled| (scaled.rounded_up, scaled.exact));
        assert_eq!(scaled("1.001", 1000), Some((1001, true)));
        assert_eq!(scaled(".1", 1024), Some((103, false)));
        assert_eq!(scaled("1e-2", 1000), Some((10, true)));
        assert_eq!(
            scaled("9999999.000000000000000001", 10_u128.pow(18)),
            Some((9_999_999 * 10_u128.pow(18) + 1, true))
        );
        for bad in ["", ".", "-1", "1.2.3", "1e99", "1e", "٣"] {
            assert_eq!(scaled(bad, 1000), None, "{bad}");
        }
    }
}
