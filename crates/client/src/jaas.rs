//! The syntax of JAAS. Any word in it may be a secret, so no complaint quotes one.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;
use std::vec;

use encoding_rs::UTF_8;

use crate::secret::Secret;

const FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];
const SIGNS: &str = "=;{}";

/// It completes a sentence that begins with the setting's key.
pub type Complaint = &'static str;

#[derive(Debug)]
pub struct Module {
    pub class: String,
    options: BTreeMap<String, Secret>,
}

impl Module {
    pub fn option(&self, name: &str) -> Option<&Secret> {
        self.options.get(name)
    }

    /// Each name with its value.
    pub fn options(&self) -> impl Iterator<Item = (&str, &str)> {
        self.options.iter().map(|(name, value)| (name.as_str(), value.expose()))
    }

    pub fn users(&self) -> impl Iterator<Item = (String, Secret)> {
        (self.options.iter()).filter_map(|(key, password)| {
            Some((key.strip_prefix("user_")?.into(), password.clone()))
        })
    }
}

#[derive(PartialEq)]
enum Token {
    Word(String),
    Sign(char),
}

struct Tokens(Peekable<vec::IntoIter<Token>>);

/// The value of `sasl.jaas.config`.
pub fn parse_entries(text: &str) -> Result<Vec<Module>, Complaint> {
    let mut tokens = Tokens::of(text)?;
    let modules = tokens.modules()?;
    tokens.0.next().map_or(Ok(modules), |_| Err("has a sign where a login module belongs"))
}

/// The sections of a JAAS file, by name.
pub fn parse_file(bytes: &[u8]) -> Result<BTreeMap<String, Vec<Module>>, Complaint> {
    let (mut tokens, mut sections) = (Tokens::of(&UTF_8.decode(bytes).0)?, BTreeMap::new());
    while tokens.0.peek().is_some() {
        let (name, modules) = tokens.section()?;
        sections.insert(name, modules);
    }
    Ok(sections)
}

impl Tokens {
    fn of(text: &str) -> Result<Self, Complaint> {
        let (mut rest, mut tokens) = (text.trim_start(), Vec::new());
        while let Some(first) = rest.chars().next() {
            rest = if let Some(comment) = rest.strip_prefix("//") {
                comment.split_once('\n').map_or("", |(_, after)| after)
            } else if let Some(comment) = rest.strip_prefix("/*") {
                comment.split_once("*/").ok_or("has a comment without an end")?.1
            } else if SIGNS.contains(first) {
                tokens.push(Token::Sign(first));
                &rest[1..]
            } else if first == '"' || first == '\'' {
                let mut characters = rest[1..].chars();
                let word = quoted(&mut characters, first).ok_or("has a quote without an end")?;
                tokens.push(Token::Word(word));
                characters.as_str()
            } else {
                let ends_word = |it: char| it.is_whitespace() || SIGNS.contains(it);
                let (word, after) = rest.split_at(rest.find(ends_word).unwrap_or(rest.len()));
                tokens.push(Token::Word(word.into()));
                after
            }
            .trim_start();
        }
        if tokens
            .iter()
            .any(|it| matches!(it, Token::Word(word) if word.contains(char::REPLACEMENT_CHARACTER)))
        {
            return Err("has a word that is not text in UTF-8; save it as UTF-8");
        }
        Ok(Self(tokens.into_iter().peekable()))
    }

    fn word(&mut self) -> Option<String> {
        match self.0.next_if(|token| matches!(token, Token::Word(_)))? {
            Token::Word(word) => Some(word),
            Token::Sign(_) => None,
        }
    }

    fn sign(&mut self, sign: char) -> Option<()> {
        self.0.next_if_eq(&Token::Sign(sign)).map(drop)
    }

    fn section(&mut self) -> Result<(String, Vec<Module>), Complaint> {
        const SHAPE: Complaint = "has a section that is not like NAME { };";
        let name = self.word().ok_or(SHAPE)?;
        self.sign('{').ok_or(SHAPE)?;
        let modules = self.modules()?;
        self.sign('}').and_then(|()| self.sign(';')).ok_or(SHAPE)?;
        Ok((name, modules))
    }

    fn modules(&mut self) -> Result<Vec<Module>, Complaint> {
        let mut modules = Vec::new();
        while let Some(class) = self.word() {
            (self.word().filter(|flag| FLAGS.iter().any(|it| it.eq_ignore_ascii_case(flag))))
                .ok_or("lacks `required` after a login module")?;
            let mut options = BTreeMap::new();
            while let Some(key) = self.word() {
                let value = (self.sign('=').and_then(|()| self.word()))
                    .ok_or("has an option without a value, or a value that needs quotes")?;
                options.insert(key, Secret::new(value));
            }
            self.sign(';').ok_or("lacks a semicolon after a login module's options")?;
            modules.push(Module { class, options });
        }
        Ok(modules)
    }
}

/// The escapes are those of Java's `StreamTokenizer`.
fn quoted(characters: &mut Chars<'_>, quote: char) -> Option<String> {
    let mut word = String::new();
    loop {
        word.push(match characters.next()? {
            '\\' => match characters.next()? {
                'a' => '\x07',
                'b' => '\x08',
                'f' => '\x0c',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'v' => '\x0b',
                first @ '0'..='7' => octal(first, characters),
                escaped => escaped,
            },
            character if character == quote => return Some(word),
            character => character,
        });
    }
}

/// Takes up to two more digits, while the number fits a byte.
fn octal(first: char, characters: &mut Chars<'_>) -> char {
    let mut code = first as u8 - b'0';
    for _ in 0..2 {
        let digit = characters.clone().next().and_then(|it| it.to_digit(8));
        let Some(longer) = digit.and_then(|it| u8::try_from(8 * u32::from(code) + it).ok()) else {
            break;
        };
        code = longer;
        characters.next();
    }
    code.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_has_sections_comments_and_both_quotes() {
        let text = "// brokers\nKafkaServer {\n a.B Required /* x=\"y\" */ user_ann='p\"; {'\n\
                    user_bo=bare \"user_c d\"=\"\\\\\\\"\";\n c.D optional;\n};\nClient { };";
        let sections = parse_file(text.as_bytes()).unwrap();
        let [first, second] = &sections["KafkaServer"][..] else { panic!("two modules") };
        let users = [("ann", "p\"; {"), ("bo", "bare"), ("c d", "\\\"")];
        assert!(first.users().eq(users.map(|(user, it)| (user.to_owned(), Secret::new(it)))));
        assert_eq!((&*first.class, &*second.class, sections["Client"].len()), ("a.B", "c.D", 0));
    }

    #[test]
    fn escapes_in_quotes_are_those_of_java() {
        let modules = parse_entries(r#"a.B required x="\a\b\f\v\q \101\1011 \477 \08";"#).unwrap();
        assert_eq!(modules[0].option("x").unwrap().expose(), "\x07\x08\x0c\x0bq AA1 '7 \x008");
    }

    #[test]
    fn bytes_that_are_not_text_may_be_in_a_comment_but_not_in_a_password() {
        assert!(parse_entries("a.B required /* \u{fffd} */ password=\"b\";").is_ok());
        assert!(
            parse_entries("a.B required password=\"\u{fffd}\";").unwrap_err().contains("UTF-8")
        );
    }

    #[test]
    fn every_cut_of_an_entry_is_refused_without_being_quoted() {
        let text = "a.B required password=\"hunter2\" /* é */ x=hunter2;";
        for (end, _) in text.char_indices().skip(1) {
            assert!(!parse_entries(&text[..end]).unwrap_err().contains("hunter2"));
        }
        assert_eq!(parse_entries(text).unwrap()[0].option("x"), Some(&Secret::new("hunter2")));
    }
}
