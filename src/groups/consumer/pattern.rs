//! Subscriptions by regular expression, in the syntax of RE2.

use regex::bytes::{Regex, RegexBuilder};

const MAX_COMPILED_BYTES: usize = 2 << 20;

/// Matches whole topic names only.
pub fn compile(pattern: &str) -> Result<Regex, regex::Error> {
    let build = |text: &str| {
        let mut builder = RegexBuilder::new(text);
        builder.size_limit(MAX_COMPILED_BYTES);
        // Names are ASCII, and so are RE2's `\w` and `\d`. Unicode is for classes such as `\pL`.
        builder.unicode(false).build().or_else(|_| builder.unicode(true).build())
    };
    let pattern = unquote(pattern);
    // Alone first, or `a)(b` would pass.
    build(&pattern)?;
    build(&format!("^(?:{pattern})$"))
}

/// Java's `Pattern.quote` puts text between `\Q` and `\E`, which the `regex` crate does not know.
fn unquote(mut rest: &str) -> String {
    let mut plain = String::new();
    while let Some((before, after)) = rest.split_once('\\') {
        plain.push_str(before);
        if let Some(quoted) = after.strip_prefix('Q') {
            let (text, after) = quoted.split_once("\\E").unwrap_or((quoted, ""));
            plain.push_str(&regex::escape(text));
            rest = after;
        } else {
            let mut characters = after.chars();
            plain.push('\\');
            plain.extend(characters.next());
            rest = characters.as_str();
        }
    }
    plain + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_whole_names() {
        let cases = [
            ("a|b", "a", "ab"),
            (r"\Qa.b\E-\d+", "a.b-12", "axb-12"),
            (r"\w{1,249}", "a_1", "a.1"),
            (r"\pL+", "ab", "a1"),
            (r"[^\\Q]+", "a", "Q"),
        ];
        for (pattern, matching, other) in cases {
            let regex = compile(pattern).unwrap();
            assert!(regex.is_match(matching.as_bytes()), "{pattern}");
            assert!(!regex.is_match(other.as_bytes()), "{pattern}");
        }
    }

    #[test]
    fn a_malformed_or_huge_pattern_is_refused() {
        for pattern in ["[", "a)(b", "a\\", "(?=a)", "((a{1000}){1000}){1000}"] {
            assert!(compile(pattern).is_err(), "{pattern}");
        }
    }
}
