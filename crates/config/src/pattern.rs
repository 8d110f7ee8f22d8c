//! Regular expressions in RE2's syntax, which Kafka reads with RE2/J.
//!
//! The `regex` crate does the matching. Its own syntax refuses some of RE2's, such as `[\w-.]` and
//! `a{`, and gives other meanings to some more, such as `[a&&b]` and `\<`. So a pattern is spelled
//! anew, in a form that has one meaning.

use std::collections::BTreeSet;

use regex::bytes::{Regex, RegexBuilder};

const MAX_COMPILED_BYTES: usize = 2 << 20;
/// RE2's limit.
const MAX_REPETITIONS: u32 = 1000;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidPattern(&'static str);

type Parsed<T> = Result<T, InvalidPattern>;

#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    Re2,
    /// RE2's, with the nested classes and intersections of `java.util.regex`.
    Java,
}

/// Matches whole names only.
pub fn compile(pattern: &str) -> Parsed<Regex> {
    compile_as(pattern, Syntax::Re2)
}

pub fn compile_as(pattern: &str, syntax: Syntax) -> Parsed<Regex> {
    let mut builder = RegexBuilder::new(&translate(pattern, syntax)?);
    builder.size_limit(MAX_COMPILED_BYTES).build().map_err(|error| match error {
        regex::Error::CompiledTooBig(_) => InvalidPattern("it is too large"),
        _ => InvalidPattern("a class has an unknown name, or groups nest too deeply"),
    })
}

/// The `regex` crate's spelling, for whole names only. Groups keep their numbers.
pub fn translate(pattern: &str, syntax: Syntax) -> Parsed<String> {
    let mut translator = Translator {
        rest: pattern,
        syntax,
        output: String::new(),
        flags: String::new(),
        last: Last::Nothing,
        depth: 0,
        names: BTreeSet::new(),
    };
    while !translator.rest.is_empty() {
        translator.term()?;
    }
    match translator.depth {
        0 => Ok(format!(r"\A(?:{})\z", translator.output)),
        _ => Err(InvalidPattern("missing closing )")),
    }
}

/// What a repetition would apply to.
#[derive(Clone, Copy, PartialEq)]
enum Last {
    Nothing,
    Operand,
    Repetition,
}

struct Translator<'a> {
    rest: &'a str,
    syntax: Syntax,
    output: String,
    /// Groups such as `(?i)`. They wait for the next term, because a repetition reaches past them.
    flags: String,
    last: Last,
    depth: usize,
    names: BTreeSet<&'a str>,
}

impl<'a> Translator<'a> {
    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).inspect(|rest| self.rest = rest).is_some()
    }

    fn next(&mut self, missing: &'static str) -> Parsed<char> {
        let next = self.rest.chars().next().ok_or(InvalidPattern(missing))?;
        self.rest = &self.rest[next.len_utf8()..];
        Ok(next)
    }

    /// The text before `end`, which is skipped.
    fn until(&mut self, end: &str) -> Option<&'a str> {
        let (text, rest) = self.rest.split_once(end)?;
        self.rest = rest;
        Some(text)
    }

    fn push(&mut self, text: &str, last: Last) {
        self.output.extend([&std::mem::take(&mut self.flags), text]);
        self.last = last;
    }

    fn push_literal(&mut self, code: u32) {
        let literal = match char::from_u32(code) {
            Some(literal) => regex::escape(literal.encode_utf8(&mut [0; 4])),
            None => range(code, code),
        };
        self.push(&literal, Last::Operand);
    }

    fn term(&mut self) -> Parsed<()> {
        if let Some(class) = self.named_class()? {
            self.push(&class, Last::Operand);
            return Ok(());
        }
        match self.next("")? {
            '(' => self.open_group()?,
            ')' => {
                self.depth = self.depth.checked_sub(1).ok_or(InvalidPattern("unexpected )"))?;
                self.push(")", Last::Operand);
            }
            '|' => self.push("|", Last::Nothing),
            '[' => {
                let class = self.class()?;
                self.push(&class, Last::Operand);
            }
            same @ ('.' | '^' | '$') => self.push(&same.to_string(), Last::Operand),
            operator @ ('*' | '+' | '?') => self.repeat(&operator.to_string())?,
            '{' => match self.counts()? {
                Some(counts) => self.repeat(&format!("{{{counts}}}"))?,
                None => self.push_literal('{'.into()),
            },
            '\\' => self.escaped_term()?,
            literal => self.push_literal(literal.into()),
        }
        Ok(())
    }

    fn repeat(&mut self, operator: &str) -> Parsed<()> {
        match std::mem::replace(&mut self.last, Last::Repetition) {
            Last::Nothing => return Err(InvalidPattern("missing argument to repetition operator")),
            Last::Repetition => return Err(InvalidPattern("invalid nested repetition operator")),
            Last::Operand => {}
        }
        let is_lazy = self.eat("?");
        // Right after another repetition, a question mark would make that one lazy.
        let operator = if operator == "?" { "{0,1}" } else { operator };
        self.output.extend([operator, if is_lazy { "?" } else { "" }]);
        Ok(())
    }

    /// What follows a brace, if that begins a repetition.
    fn counts(&mut self) -> Parsed<Option<&'a str>> {
        let length = self.rest.bytes().take_while(|it| it.is_ascii_digit() || *it == b',').count();
        let (counts, rest) = self.rest.split_at(length);
        let number = |digits: &str| {
            let is_number = digits == "0" || !digits.is_empty() && !digits.starts_with('0');
            (is_number && !digits.contains(',')).then(|| digits.parse().unwrap_or(u32::MAX))
        };
        let (least, most) = match counts.split_once(',') {
            Some((least, most)) if !most.is_empty() => (least, most),
            Some((least, _)) => (least, least),
            None => (counts, counts),
        };
        let (Some(least), Some(most), Some(rest)) =
            (number(least), number(most), rest.strip_prefix('}'))
        else {
            return Ok(None);
        };
        if least > most || most > MAX_REPETITIONS {
            return Err(InvalidPattern("invalid repeat count"));
        }
        self.rest = rest;
        Ok(Some(counts))
    }

    fn open_group(&mut self) -> Parsed<()> {
        let opening = if self.eat("?P<") || self.eat("?<") {
            self.named_group()?
        } else if self.eat("?") {
            let flags = self.flag_list()?;
            if self.eat(")") {
                self.flags.extend((!flags.is_empty()).then(|| format!("(?{flags})")));
                self.allow_repetition();
                return Ok(());
            }
            self.eat(":").then(|| format!("(?{flags}:")).ok_or(UNSUPPORTED_GROUP)?
        } else {
            "(".to_owned()
        };
        self.depth += 1;
        self.push(&opening, Last::Nothing);
        Ok(())
    }

    /// A term that matches nothing by itself separates two repetitions.
    fn allow_repetition(&mut self) {
        if self.last == Last::Repetition {
            self.last = Last::Operand;
        }
    }

    fn named_group(&mut self) -> Parsed<String> {
        let is_word = |name: &&str| name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
        let name = self.until(">").filter(|name| is_word(name) && !name.is_empty());
        let name = name.filter(|name| self.names.insert(name));
        let name = name.ok_or(InvalidPattern("invalid or repeated name of a group"))?;
        Ok(match name.starts_with(|first: char| first.is_ascii_digit()) {
            true => "(".to_owned(),
            false => format!("(?P<{name}>"),
        })
    }

    /// Names each flag once.
    fn flag_list(&mut self) -> Parsed<String> {
        const FLAGS: &str = "imsU";
        let take = |this: &mut Self| {
            let rest = this.rest.trim_start_matches(|it| FLAGS.contains(it));
            let length = this.rest.len() - rest.len();
            &std::mem::replace(&mut this.rest, rest)[..length]
        };
        let set = take(self);
        let cleared = match self.eat("-") {
            true => Some(take(self)).filter(|it| !it.is_empty()).ok_or(UNSUPPORTED_GROUP)?,
            false => "",
        };
        let set = FLAGS.chars().filter(|&it| set.contains(it) && !cleared.contains(it));
        let minus = (!cleared.is_empty()).then_some('-');
        Ok(set.chain(minus).chain(FLAGS.chars().filter(|&it| cleared.contains(it))).collect())
    }

    fn escaped_term(&mut self) -> Parsed<()> {
        let anchors = [("A", r"\A"), ("z", r"\z"), ("b", r"(?-u:\b)"), ("B", r"(?-u:\B)")];
        if let Some((_, anchor)) = anchors.into_iter().find(|(letter, _)| self.eat(letter)) {
            self.push(anchor, Last::Operand);
        } else if self.eat("Q") {
            let quoted = self.until(r"\E").unwrap_or_else(|| std::mem::take(&mut self.rest));
            quoted.chars().for_each(|literal| self.push_literal(literal.into()));
            self.allow_repetition();
        } else {
            let code = self.escaped_code()?;
            self.push_literal(code);
        }
        Ok(())
    }

    /// The character that a backslash began.
    fn escaped_code(&mut self) -> Parsed<u32> {
        const INVALID: InvalidPattern = InvalidPattern("invalid escape sequence");
        let octal = self.rest.bytes().take(3).take_while(|it| (b'0'..=b'7').contains(it)).count();
        // One digit alone would be a back reference.
        let (digits, radix) = if octal > 1 || self.rest.starts_with('0') {
            (self.take_bytes(octal), 8)
        } else if self.eat("x{") {
            (self.until("}"), 16)
        } else if self.eat("x") {
            (self.take_bytes(2), 16)
        } else {
            return match self.next("trailing backslash")? {
                'a' => Ok(7),
                't' => Ok(9),
                'n' => Ok(10),
                'v' => Ok(11),
                'f' => Ok(12),
                'r' => Ok(13),
                other if other.is_ascii_alphanumeric() => Err(INVALID),
                literal => Ok(literal.into()),
            };
        };
        let digits = digits.filter(|digits| !digits.starts_with('+'));
        let code = digits.and_then(|digits| u32::from_str_radix(digits, radix).ok());
        code.filter(|code| *code <= char::MAX.into()).ok_or(INVALID)
    }

    fn take_bytes(&mut self, count: usize) -> Option<&'a str> {
        let (taken, rest) = self.rest.split_at_checked(count)?;
        self.rest = rest;
        Some(taken)
    }

    /// `\d`, `\s` and `\w`, which are ASCII, and the Unicode classes of `\p`.
    fn named_class(&mut self) -> Parsed<Option<String>> {
        const UNKNOWN: InvalidPattern = InvalidPattern("invalid name of a class");
        let [b'\\', letter, ..] = *self.rest.as_bytes() else { return Ok(None) };
        let mut is_negated = letter.is_ascii_uppercase();
        let members = match letter.to_ascii_lowercase() {
            b'd' => "0-9",
            b's' => r"\t\n\f\r ",
            b'w' => "0-9A-Za-z_",
            b'p' => "",
            _ => return Ok(None),
        };
        self.rest = &self.rest[2..];
        let mut members = members.to_owned();
        if members.is_empty() {
            let name = if self.eat("{") { self.until("}") } else { self.take_bytes(1) };
            let name = name.ok_or(UNKNOWN)?;
            let name = name.strip_prefix('^').inspect(|_| is_negated ^= true).unwrap_or(name);
            let is_name = name.starts_with(|first: char| first.is_ascii_uppercase())
                && name.bytes().all(|it| it.is_ascii_alphabetic() || it == b'_');
            // RE2 has the categories by their short names, and the scripts.
            let property = if name.len() <= 2 || name == "Any" { "" } else { "sc=" };
            members = is_name.then(|| format!(r"\p{{{property}{name}}}")).ok_or(UNKNOWN)?;
        }
        Ok(Some(format!("[{}{members}]", if is_negated { "^" } else { "" })))
    }

    /// What an opening bracket began.
    fn class(&mut self) -> Parsed<String> {
        let (mut class, mut depth) = (self.open_class(), 1);
        // A closing bracket that comes first is a member.
        let mut is_first = true;
        while depth > 0 {
            let is_java = self.syntax == Syntax::Java;
            if !std::mem::take(&mut is_first) && self.eat("]") {
                depth -= 1;
                class.push(']');
            } else if is_java && self.eat("[") {
                (depth, is_first) = (depth + 1, true);
                class += &self.open_class();
            } else if is_java && self.eat("&&") {
                class += "&&";
            } else {
                class += &self.class_member()?;
            }
        }
        Ok(class)
    }

    fn open_class(&mut self) -> String {
        if self.eat("^") { "[^" } else { "[" }.to_owned()
    }

    fn class_member(&mut self) -> Parsed<String> {
        if let Some(class) = self.posix_class()? {
            return Ok(class);
        }
        if let Some(class) = self.named_class()? {
            return Ok(class);
        }
        let low = self.class_code()?;
        let is_range = !self.rest.starts_with("-]") && self.eat("-");
        let high = if is_range { self.class_code()? } else { low };
        if high < low {
            return Err(InvalidPattern("invalid character class range"));
        }
        Ok(range(low, high))
    }

    fn posix_class(&mut self) -> Parsed<Option<String>> {
        const NAMES: [&str; 14] = [
            "alnum", "alpha", "ascii", "blank", "cntrl", "digit", "graph", "lower", "print",
            "punct", "space", "upper", "word", "xdigit",
        ];
        let end = self.rest.starts_with("[:").then(|| self.rest.find(":]")).flatten();
        let Some(class) = end.and_then(|end| self.take_bytes(end + 2)) else { return Ok(None) };
        let name = class.get(2..class.len() - 2).unwrap_or_default();
        match NAMES.contains(&name.strip_prefix('^').unwrap_or(name)) {
            true => Ok(Some(class.to_owned())),
            false => Err(InvalidPattern("invalid name of a class")),
        }
    }

    fn class_code(&mut self) -> Parsed<u32> {
        match self.next("missing closing ]")? {
            '\\' => self.escaped_code(),
            literal => Ok(literal.into()),
        }
    }
}

const UNSUPPORTED_GROUP: InvalidPattern = InvalidPattern("invalid or unsupported Perl syntax");

/// A class of these code points, less the surrogates, which no text holds.
fn range(low: u32, high: u32) -> String {
    let low = char::from_u32(low).unwrap_or('\u{e000}');
    let high = char::from_u32(high).unwrap_or('\u{d7ff}');
    match low <= high {
        true => format!("[{}-{}]", low.escape_unicode(), high.escape_unicode()),
        false => r"[^\s\S]".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_whole_names_as_in_re2() {
        let cases = [
            ("a|b", "a", "ab"),
            (r"\Qa.b\E-\d+", "a.b-12", "axb-12"),
            (r"\w{1,249}", "a_1", "é"),
            (r".{1,1000}", "é", ""),
            (r"\pL+\p{^Greek}", "aé1", "aλ"),
            (r"[^\\Q]+", "a", "Q"),
            (r"orders[\w-.]*", "orders-eu.1", "orders,"),
            ("[a&&b]", "&", "c"),
            ("[+--]", ",", "."),
            ("[[a]]", "[]", "a"),
            ("[]a-]+", "]-", "b"),
            ("[[:^alpha:]x]", "x", "y"),
            ("a{,2}b{01}{", "a{,2}b{01}{", "ab{"),
            (r"\<a\>\_", "<a>_", "a_"),
            (r"\101\x42\x{43}[\x{d800}-\x{e000}]?", "ABC", "abc"),
            ("(?ii)a(?-i)*b(?)", "aAb", "aB"),
            ("(?P<1>a)(?<b>b)", "ab", "a"),
        ];
        for (pattern, matching, other) in cases {
            let regex = compile(pattern).unwrap();
            assert!(regex.is_match(matching.as_bytes()), "{pattern}");
            assert!(!regex.is_match(other.as_bytes()), "{pattern}");
        }
    }

    #[test]
    fn a_malformed_or_huge_pattern_is_refused() {
        let malformed = r"[ a)(b a\ (?=a) (?x)a a** a*+ *a a{1001} a{2,1} [b-a] [a-\d] \1 \u0041";
        let names = r"\p{Alpha} \p{greek} [[:any:]] [[:] (?P<a>x)(?P<a>y)";
        for pattern in malformed.split(' ').chain(names.split(' ')) {
            assert!(compile(pattern).is_err(), "{pattern}");
        }
        let huge = compile("((a{1000}){1000}){1000}");
        assert_eq!(huge.err(), Some(InvalidPattern("it is too large")));
    }
}
