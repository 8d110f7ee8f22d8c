//! The syntax of JAAS. Any word in it may be a secret, so no complaint quotes one.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;
use std::vec;

use crate::secret::Secret;

const FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];
const SIGNS: &str = "=;{}";
const ENTRY_SHAPE: &str = "must have entries like: CLASS required KEY=\"VALUE\" KEY=\"VALUE\";";

#[derive(Debug)]
pub struct Module {
    pub class: String,
    options: BTreeMap<String, Secret>,
}

impl Module {
    pub fn option(&self, name: &str) -> Option<&Secret> {
        self.options.get(name)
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
pub fn parse_entries(text: &str) -> Result<Vec<Module>, String> {
    let mut tokens = Tokens::of(text)?;
    let modules = tokens.modules().filter(|_| tokens.0.peek().is_none());
    modules.ok_or_else(|| ENTRY_SHAPE.into())
}

/// The sections of a JAAS file, by name.
pub fn parse_file(text: &str) -> Result<BTreeMap<String, Vec<Module>>, String> {
    let (mut tokens, mut sections) = (Tokens::of(text)?, BTreeMap::new());
    while tokens.0.peek().is_some() {
        let (name, modules) = tokens
            .section()
            .ok_or_else(|| format!("{ENTRY_SHAPE} in sections like: NAME {{ }};"))?;
        sections.insert(name, modules);
    }
    Ok(sections)
}

impl Tokens {
    fn of(text: &str) -> Result<Self, String> {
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
            return Err("has a word that is not text in UTF-8; save it as UTF-8".into());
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

    fn section(&mut self) -> Option<(String, Vec<Module>)> {
        let name = self.word()?;
        self.sign('{')?;
        let modules = self.modules()?;
        self.sign('}')?;
        self.sign(';').map(|()| (name, modules))
    }

    fn modules(&mut self) -> Option<Vec<Module>> {
        let mut modules = Vec::new();
        while let Some(class) = self.word() {
            self.word().filter(|flag| FLAGS.iter().any(|it| it.eq_ignore_ascii_case(flag)))?;
            let mut options = BTreeMap::new();
            while let Some(key) = self.word() {
                self.sign('=')?;
                options.insert(key, Secret::new(self.word()?));
            }
            self.sign(';')?;
            modules.push(Module { class, options });
        }
        Some(modules)
    }
}

fn quoted(characters: &mut Chars<'_>, quote: char) -> Option<String> {
    let mut word = String::new();
    loop {
        word.push(match characters.next()? {
            '\\' => match characters.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                escaped => escaped,
            },
            character if character == quote => return Some(word),
            character => character,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_has_sections_comments_and_both_quotes() {
        let text = "// brokers\nKafkaServer {\n a.B Required /* x=\"y\" */ user_ann='p\"; {'\n\
                    user_bo=bare \"user_c d\"=\"\\\\\\\"\";\n c.D optional;\n};\nClient { };";
        let sections = parse_file(text).unwrap();
        let [first, second] = &sections["KafkaServer"][..] else { panic!("two modules") };
        let users = [("ann", "p\"; {"), ("bo", "bare"), ("c d", "\\\"")];
        assert!(first.users().eq(users.map(|(user, it)| (user.to_owned(), Secret::new(it)))));
        assert_eq!((&*first.class, &*second.class, sections["Client"].len()), ("a.B", "c.D", 0));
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
