//! The syntax of Java's `.properties` files.

use encoding_rs::UTF_8;

const BLANKS: [char; 3] = [' ', '\t', '\x0c'];
const NOT_TEXT: &str = "this line is not text in UTF-8; save the file as UTF-8";

#[derive(Debug, PartialEq)]
pub struct Property {
    pub key: String,
    pub value: String,
    /// Where the property begins, counted from 1.
    pub line: usize,
}

#[derive(Debug, PartialEq)]
pub struct Malformed {
    pub line: usize,
    pub reason: &'static str,
}

/// Returns the properties in the order of the file, repeated keys included.
pub fn parse(bytes: &[u8]) -> Result<Vec<Property>, Malformed> {
    let text = UTF_8.decode(bytes).0.replace("\r\n", "\n");
    let mut lines = (1..).zip(text.split(['\n', '\r']));
    let mut properties = Vec::new();
    while let Some((line, first)) = lines.next() {
        // Files joined with `cat` have a byte order mark in the middle.
        let mut part = first.trim_start_matches('\u{feff}').trim_start_matches(BLANKS);
        if part.contains('\0') {
            return Err(Malformed { line, reason: NOT_TEXT });
        }
        // A lone backslash continues nothing, so a comment may follow it.
        if part.starts_with(['#', '!']) || part == "\\" {
            continue;
        }
        let mut joined = String::new();
        while let Some(continued) = strip_continuation(part) {
            joined.push_str(continued);
            part = lines.next().map_or("", |(_, next)| next.trim_start_matches(BLANKS));
        }
        joined.push_str(part);
        if !joined.is_empty() {
            properties.push(property(&joined, line)?);
        }
    }
    Ok(properties)
}

/// Spells a value in ASCII, so that both [`parse`] and Java give it back.
pub fn escape(value: &str) -> String {
    let spell = |(index, unit): (usize, u16)| match u8::try_from(unit) {
        Ok(b'\\') => "\\\\".to_owned(),
        Ok(b' ') if index == 0 => "\\ ".to_owned(),
        Ok(byte @ b' '..=b'~') => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    value.encode_utf16().enumerate().map(spell).collect()
}

fn strip_continuation(line: &str) -> Option<&str> {
    let backslashes = line.len() - line.trim_end_matches('\\').len();
    line.strip_suffix('\\').filter(|_| backslashes % 2 == 1)
}

fn property(text: &str, line: usize) -> Result<Property, Malformed> {
    if text.contains(char::REPLACEMENT_CHARACTER) {
        return Err(Malformed { line, reason: NOT_TEXT });
    }
    let mut escaped = false;
    let key_end = text.find(|character| {
        let separates = !escaped && (matches!(character, '=' | ':') || BLANKS.contains(&character));
        escaped = !escaped && character == '\\';
        separates
    });
    let (key, rest) = text.split_at(key_end.unwrap_or(text.len()));
    let rest = rest.trim_start_matches(BLANKS);
    let value = rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start_matches(BLANKS);
    let (key, value) = unescape(key).zip(unescape(value)).ok_or(Malformed {
        line,
        reason: "\\u must be followed by the four hexadecimal digits of a character; \
                 write \\\\ for a backslash",
    })?;
    Ok(Property { key, value, line })
}

/// Works in UTF-16, in which two `\u` escapes can make one character.
fn unescape(text: &str) -> Option<String> {
    let mut units = Vec::with_capacity(text.len());
    let mut characters = text.chars();
    while let Some(mut character) = characters.next() {
        if character == '\\' {
            character = match characters.next()? {
                't' => '\t',
                'n' => '\n',
                'r' => '\r',
                'f' => '\x0c',
                'u' => {
                    let code = (0..4)
                        .try_fold(0, |code, _| Some(code * 16 + characters.next()?.to_digit(16)?));
                    units.push(u16::try_from(code?).ok()?);
                    continue;
                }
                other => other,
            };
        }
        units.extend_from_slice(character.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn read(bytes: impl AsRef<[u8]>) -> Vec<String> {
        let properties = parse(bytes.as_ref()).unwrap();
        properties.iter().map(|it| format!("{}|{}|{}", it.line, it.key, it.value)).collect()
    }

    fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
    }

    #[test]
    fn every_separator_parts_key_from_value() {
        for line in ["a=b", "a:b", "a b", "a\tb", "a\x0cb", "  a = b", "\ta :b"] {
            assert_eq!(read(line), ["1|a|b"], "{line:?}");
        }
        assert_eq!(read("a==b\nc = :d\ne\nf=\n=g"), ["1|a|=b", "2|c|:d", "3|e|", "4|f|", "5||g"]);
    }

    #[test]
    fn lines_are_counted_with_every_ending() {
        assert_eq!(read("a=1\r\nb=2\rc=3\n\n \r\nd=4"), ["1|a|1", "2|b|2", "3|c|3", "6|d|4"]);
    }

    #[test]
    fn a_comment_has_a_line_of_its_own_and_is_not_continued() {
        assert_eq!(read(" # a=1\\\nb=2 # kept\n!c=3"), ["2|b|2 # kept"]);
        assert_eq!(read("\\\n#a=1\nb=2"), ["3|b|2"]);
    }

    #[test]
    fn an_odd_number_of_backslashes_continues_the_line() {
        assert_eq!(read("a=1,\\\r\n   2,\\\n#3\nb=4"), ["1|a|1,2,#3", "4|b|4"]);
        assert_eq!(read("a=1\\\\\nb=2\\\n\nc=3\\"), ["1|a|1\\", "2|b|2", "4|c|3"]);
    }

    #[test]
    fn escapes_are_undone_in_keys_and_values() {
        assert_eq!(read(r"a\=\:\ b=\t\n\r\f\\\q"), ["1|a=: b|\t\n\r\x0c\\q"]);
        assert_eq!(read(r"\u0061=\u00E9\ud83d\ude00"), ["1|a|é😀"]);
    }

    #[test]
    fn every_encoding_gives_the_same_text() {
        let files = [
            "#\na=é".into(),
            "\u{feff}#\n\u{feff}a=é".into(),
            b"# \xe9\na=\xc3\xa9".to_vec(),
            utf16("#\r\na=é", u16::to_le_bytes),
            utf16("#\na=é", u16::to_be_bytes),
        ];
        for file in files {
            assert_eq!(read(&file), ["2|a|é"], "{file:?}");
        }
    }

    #[test]
    fn what_cannot_be_read_names_its_line() {
        let cut_short = [utf16("#\na=b", u16::to_le_bytes), vec![b'c']].concat();
        let files: [&[u8]; 6] = [
            b"#\na=\xe9",
            b"#\na=C:\\users",
            b"#\na=\\u12",
            b"#\na=\\ud83d",
            b"#\na\0=\0",
            &cut_short,
        ];
        for file in files {
            assert_eq!(parse(file).unwrap_err().line, 2, "{file:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn an_escaped_value_is_read_back(value in "[ =:#u\\\\\n\r\t\\x00é😀]{0,12}") {
            prop_assert_eq!(read(format!("a={}\nb=", escape(&value))), [format!("1|a|{value}"), "2|b|".into()]);
        }
    }
}
