//! Reads a bearer token from an Authorization header.

/// The token in the value of an Authorization header.
pub(crate) fn bearer_token(header: &str) -> Option<&str> {
    let mut words = header.split_ascii_whitespace();
    match [words.next(), words.next(), words.next()] {
        [Some(scheme), token, None] if scheme.eq_ignore_ascii_case("bearer") => token,
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bearer_token_is_the_one_word_after_its_scheme() {
        assert_eq!(["Bearer a.b", "bearer  a.b ", "BEARER\ta.b"].map(bearer_token), [Some("a.b"); 3]);
        assert_eq!(["", "Bearer", "Bearer a b", "Basic a.b", "a.b"].map(bearer_token), [None; 5]);
    }
}
