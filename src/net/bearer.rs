//! Reads a bearer token from an Authorization header.

/// The token in the value of an Authorization header.
pub(crate) fn bearer_token(header: &str) -> Option<&str> {
    let (scheme, token) = header.trim_ascii().split_once([' ', '\t'])?;
    let token = token.trim_ascii_start();
    // A token is a kilobyte long, and a search for one character is many times quicker than one for either of two.
    let is_one_word = !token.contains(' ') && !token.contains('\t');
    (is_one_word && scheme.eq_ignore_ascii_case("bearer")).then_some(token)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bearer_token_is_the_one_word_after_its_scheme() {
        assert_eq!(["Bearer a.b", "bearer  a.b ", "BEARER\ta.b"].map(bearer_token), [Some("a.b"); 3]);
        assert_eq!(
            ["", "Bearer", "Bearer ", "Bearer a b", "Bearer a\tb", "Basic a.b", "a.b"].map(bearer_token),
            [None; 7]
        );
    }
}
