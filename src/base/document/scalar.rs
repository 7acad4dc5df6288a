//! The spellings that YAML has for booleans and whole numbers.

/// Parses one of YAML 1.1's booleans, which the Go client takes.
pub(crate) fn yaml_boolean(text: &str) -> Option<bool> {
    let is_one_of = |words: [&str; 4]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    if is_one_of(["true", "yes", "on", "y"]) {
        Some(true)
    } else if is_one_of(["false", "no", "off", "n"]) {
        Some(false)
    } else {
        None
    }
}

/// Parses a whole number in any spelling that YAML has for one, `80.0` and `1e3` included.
pub(crate) fn whole_number(text: &str) -> Option<u32> {
    if let Ok(number) = text.parse() {
        return Some(number);
    }
    let digits = text.trim_start_matches('+').replace('_', "");
    for (prefix, radix) in [("0x", 16), ("0o", 8), ("0b", 2)] {
        if let Some(digits) = digits.strip_prefix(prefix) {
            return u32::from_str_radix(digits, radix).ok();
        }
    }
    // A float prints as plain digits exactly when it is whole.
    digits.parse::<f64>().ok()?.to_string().parse().ok()
}
