//! From a certificate to a user's name, by `ssl.principal.mapping.rules`.

use std::fmt::Write;

use regex::Regex;
use x509_cert::Certificate;
use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::der::{Decode, Encode};

use crate::pattern::{self, Syntax};

const RULE: &str = r"^\s*(?:DEFAULT|RULE:((?:\\.|[^\\/])*)/((?:\\.|[^\\/])*)/([LU]?))\s*(?:,|$)";

/// The attributes that RFC 2253, and so Java, writes by name.
const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

pub struct PrincipalRules(Vec<Rule>);

enum Rule {
    WholeSubject,
    Rewrite { pattern: Regex, replacement: String, case: fn(&str) -> String },
}

impl PrincipalRules {
    pub fn parse(mut text: &str) -> Result<Self, String> {
        if text.is_empty() || text == "DEFAULT" {
            return Ok(Self(vec![Rule::WholeSubject]));
        }
        let [rule, group] = [RULE, r"\$(\d+)"].map(|it| Regex::new(it).expect("it is a constant"));
        let mut rules = Vec::new();
        while !text.is_empty() {
            let parts = (rule.captures(text))
                .ok_or("must be a list of RULE:PATTERN/REPLACEMENT/[L|U] and DEFAULT")?;
            rules.push(match parts.get(1) {
                None => Rule::WholeSubject,
                Some(pattern) => Rule::Rewrite {
                    pattern: compile(pattern.as_str()).ok_or_else(|| {
                        format!(
                            "has a bad pattern in rule {}; none may look around",
                            rules.len() + 1
                        )
                    })?,
                    replacement: group.replace_all(&parts[2], "$${$1}").replace("\\/", "/"),
                    case: match &parts[3] {
                        "L" => str::to_lowercase,
                        "U" => str::to_uppercase,
                        _ => str::to_owned,
                    },
                },
            });
            text = &text[parts[0].len()..];
        }
        Ok(Self(rules))
    }

    pub fn user_of(&self, certificate: &[u8]) -> Option<String> {
        self.apply(&subject(certificate)?)
    }

    fn apply(&self, subject: &str) -> Option<String> {
        self.0.iter().find_map(|rule| match rule {
            Rule::WholeSubject => Some(subject.to_owned()),
            Rule::Rewrite { pattern, replacement, case } => {
                pattern.is_match(subject).then(|| case(&pattern.replace(subject, replacement)))
            }
        })
    }
}

/// Each of the two spellings covers a part of Java's syntax that the other lacks.
fn compile(text: &str) -> Option<Regex> {
    let translated = || Regex::new(&pattern::translate(text, Syntax::Java).ok()?).ok();
    Regex::new(&format!("^(?:{text})$")).ok().or_else(translated)
}

/// As Java spells it, which is how ACLs written for Kafka have it.
fn subject(certificate: &[u8]) -> Option<String> {
    let certificate = Certificate::from_der(certificate).ok()?;
    let mut parts = Vec::new();
    for part in certificate.tbs_certificate().subject().iter_rdn() {
        parts.push(part.iter().map(attribute).collect::<Option<Vec<_>>>()?.join("+"));
    }
    parts.reverse();
    Some(parts.join(","))
}

fn attribute(attribute: &AttributeTypeAndValue) -> Option<String> {
    let oid = attribute.oid.to_string();
    let keyword = KEYWORDS.iter().find(|(known, _)| *known == oid).map(|(_, keyword)| *keyword);
    let text = str::from_utf8(attribute.value.value()).ok().filter(|text| !text.contains('\0'));
    let mut spelled = format!("{}=", keyword.unwrap_or(&oid));
    let Some(text) = text.filter(|_| keyword.is_some()) else {
        spelled.push('#');
        attribute
            .value
            .to_der()
            .ok()?
            .iter()
            .try_for_each(|it| write!(spelled, "{it:02x}"))
            .ok()?;
        return Some(spelled);
    };
    let inner = text.len() - text.trim_start_matches(' ').len()..text.trim_end_matches(' ').len();
    for (index, character) in text.char_indices() {
        if ",=+<>#;\"\\".contains(character) || !inner.contains(&index) {
            spelled.push('\\');
        }
        spelled.push(character);
    }
    Some(spelled)
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DistinguishedName, DnType, DnValue, KeyPair};

    use super::*;

    #[test]
    fn the_first_rule_that_matches_the_whole_subject_decides() {
        let text =
            r"RULE:^CN=(.*?),OU=Service$/$1x/, RULE:CN=(\w+),OU=(a\/b)/$1@$2/U,RULE:CN=(\w+)/$1/L";
        let rules = PrincipalRules::parse(text).unwrap();
        let users =
            ["CN=Ann,OU=Service", "CN=bo,OU=a/b", "CN=CY", "CN=di,O=Lab"].map(|it| rules.apply(it));
        assert_eq!(users, [Some("Annx".into()), Some("BO@A/B".into()), Some("cy".into()), None]);
        let lenient = PrincipalRules::parse(&format!("{text},DEFAULT")).unwrap();
        assert_eq!(lenient.apply("CN=di,O=Lab").as_deref(), Some("CN=di,O=Lab"));
        assert!(
            ["RULE:a/b", "RULE:(/b/", "default"]
                .iter()
                .all(|it| PrincipalRules::parse(it).is_err())
        );
    }

    #[test]
    fn a_rule_takes_the_classes_and_quotes_of_java() {
        let rules = PrincipalRules::parse(r"RULE:\QCN=\E([\w-.&&[^x]]+)/$1/").unwrap();
        assert_eq!(["CN=a-b.c", "CN=x"].map(|it| rules.apply(it)), [Some("a-b.c".into()), None]);
    }

    #[test]
    fn a_subject_is_spelled_as_in_java_so_that_no_name_poses_as_another() {
        let mut parameters = CertificateParams::default();
        parameters.distinguished_name = DistinguishedName::new();
        parameters.distinguished_name.push(DnType::OrganizationName, " Lab é");
        let email = DnType::CustomDnType(vec![1, 2, 840, 113_549, 1, 9, 1]);
        parameters.distinguished_name.push(email, DnValue::Ia5String("a@b".try_into().unwrap()));
        parameters.distinguished_name.push(DnType::CommonName, "ann,OU=root");
        let certificate = parameters.self_signed(&KeyPair::generate().unwrap()).unwrap();
        assert_eq!(
            subject(certificate.der()).unwrap(),
            r"CN=ann\,OU\=root,1.2.840.113549.1.9.1=#1603614062,O=\ Lab é"
        );
    }
}
