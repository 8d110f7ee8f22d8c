//! The one login module in `sasl.jaas.config`. A fault never quotes it, since any part may be secret.

use std::collections::BTreeMap;

pub const FORM: &str = "org.apache.kafka.common.security.scram.ScramLoginModule required \
    username=\"USER\" password=\"PASSWORD\";";
const MODULES: [&str; 2] = ["PlainLoginModule", "ScramLoginModule"];
const FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];

type Fault = &'static str;

/// The user and the password.
pub fn credentials(mut text: &str) -> Result<(String, String), Fault> {
    let text = &mut text;
    if !take_word(text)?.rsplit('.').next().is_some_and(|class| MODULES.contains(&class)) {
        return Err("must name PlainLoginModule or ScramLoginModule");
    }
    if !FLAGS.contains(&take_word(text)?.to_lowercase().as_str()) {
        return Err("lacks `required` after its login module");
    }
    let mut options = BTreeMap::new();
    while !take_sign(text, ';') {
        let name = take_word(text)?;
        if !take_sign(text, '=') {
            return Err("has an option without a value, or a value that needs quotes");
        }
        options.insert(name, take_word(text)?);
    }
    if !text.trim().is_empty() {
        return Err("goes on after its semicolon");
    }
    let mut option = |name| options.remove(name).filter(|value: &String| !value.is_empty());
    let (user, password) =
        option("username").zip(option("password")).ok_or("needs a username and a password")?;
    if !options.is_empty() {
        return Err("has an option other than username and password");
    }
    if user.contains('\0') || password.contains('\0') {
        return Err("has a NUL character, which SASL does not allow");
    }
    Ok((user, password))
}

fn take_sign(text: &mut &str, sign: char) -> bool {
    text.trim_start().strip_prefix(sign).map(|rest| *text = rest).is_some()
}

fn take_word(text: &mut &str) -> Result<String, Fault> {
    let rest = text.trim_start();
    let mut letters = rest.chars();
    let quote = match letters.next().ok_or("does not end with a semicolon")? {
        quote @ ('"' | '\'') => quote,
        _ => {
            let end = rest.find(|letter: char| letter.is_whitespace() || "=;\"'".contains(letter));
            let word;
            (word, *text) = rest.split_at(end.unwrap_or(rest.len()));
            return Ok(word.to_owned());
        }
    };
    let mut word = String::new();
    loop {
        let mut next = || letters.next().ok_or("has a quote that is not closed");
        word.push(match next()? {
            letter if letter == quote => break,
            '\\' => match next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'a' | 'b' | 'f' | 'v' | '0'..='7' => {
                    return Err("has an escape of a control character; double the backslash");
                }
                letter => letter,
            },
            letter => letter,
        });
    }
    *text = letters.as_str();
    Ok(word)
}
