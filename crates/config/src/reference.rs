//! Writes the tables of `docs/configuration.md`, and checks that they are current.

use std::{env, fs};

use super::group::keys::{GroupKey, group_keys};
use super::setting::{Change, Class, Key, Setting};
use super::table::{dynamic, table};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/configuration.md");
const COMMAND: &str = "KRING_WRITE_DOCS=1 cargo test -p kring-config reference";

fn names<'a>(keys: impl IntoIterator<Item = &'a Key>) -> String {
    let mut names: Vec<_> = keys.into_iter().map(|key| format!("`{}`", key.name)).collect();
    names.dedup();
    names.join(", ")
}

fn default(setting: &Setting) -> String {
    let Some((key, value)) = setting.keys().find_map(|key| Some((key, key.default?))) else {
        return String::new();
    };
    let value = match key.scaled(value) {
        value if value.is_empty() => "empty".to_owned(),
        value if value == i64::MAX.to_string() => "unlimited".to_owned(),
        value => format!("`{}`", value.replace(',', ", ")),
    };
    match setting.standalone_default {
        Some(standalone) => format!("{value}; standalone `{standalone}`"),
        None => value,
    }
}

fn served_row(setting: &Setting) -> String {
    let keys = match &setting.topic_key {
        Some(key) => format!("{} | {}", names([key]), names(&setting.broker_keys)),
        None => names(&setting.broker_keys),
    };
    let name = setting.first_key().name;
    let change = match (setting.change, setting.topic_key) {
        _ if dynamic::FIXED.contains(&name) => "",
        _ if dynamic::STORE_KEYS.contains(&name) => " Dynamic for one listener.",
        (Change::Dynamic, None) => " Dynamic.",
        (Change::ClusterWide, _) => " Dynamic for the whole cluster, but not for one broker.",
        (Change::PerBroker, _) => " Dynamic for one broker.",
        _ => "",
    };
    let allowed = setting.first_key().rule.allowed().replace("a whole number from ", "");
    format!("| {keys} | {} | {allowed} | {}{change} |\n", default(setting), setting.description)
}

fn unserved_table(class: Class) -> String {
    let mut rows: Vec<(&str, Vec<String>)> = Vec::new();
    for setting in table().areas.unserved.iter().filter(|setting| setting.class == class) {
        let keys = match &setting.topic_key {
            Some(key) if setting.broker_keys.is_empty() => format!("{} (topic)", names([key])),
            Some(key) => format!("{} (topic), {}", names([key]), names(&setting.broker_keys)),
            None if setting.change != Change::Restart => {
                format!("{} (dynamic)", names(setting.keys()))
            }
            None => names(setting.keys()),
        };
        match rows.iter_mut().find(|(reason, _)| *reason == setting.description) {
            Some((_, row)) => row.push(keys),
            None => rows.push((setting.description, vec![keys])),
        }
    }
    let rows = rows.iter().map(|(reason, keys)| format!("| {reason} | {} |\n", keys.join(", ")));
    format!("| Why | Keys |\n|---|---|\n{}", rows.collect::<String>())
}

fn group_row(GroupKey { key, inherited, class, description, .. }: &GroupKey) -> String {
    let default = match (inherited, key.default.unwrap_or_default()) {
        (Some(setting), _) => format!("the broker's {}", names(setting.keys())),
        (None, "") => "empty".to_owned(),
        (None, default) => format!("`{default}`"),
    };
    let allowed = key.rule.allowed().replace("a whole number from ", "").replace('\'', "`");
    let note = match class {
        Class::Served => "",
        Class::NoEffect => "It has no effect. ",
        Class::NotBuilt => "Only the default is accepted. ",
    };
    format!("| `{}` | {default} | {allowed} | {note}{description} |\n", key.name)
}

fn tables() -> String {
    let areas = table().areas;
    let headers = [
        (&areas.for_brokers, "| Key | Default | Allowed | Meaning |\n|---|---|---|---|"),
        (
            &areas.for_topics,
            "| Key | Broker keys | Default | Allowed | Meaning |\n|---|---|---|---|---|",
        ),
    ];
    let mut text = String::new();
    for (areas, header) in headers {
        for area in areas {
            text += &format!("\n## {}\n\n{header}\n", area.title);
            text.extend(area.settings.iter().map(served_row));
        }
    }
    text += "\n## Groups\n\n| Key | Default | Allowed | Meaning |\n|---|---|---|---|\n";
    text.extend(group_keys().iter().map(group_row));
    let (not_built, no_effect) = (unserved_table(Class::NotBuilt), unserved_table(Class::NoEffect));
    text + &format!("\n## Not built\n\n{not_built}\n## Without effect\n\n{no_effect}")
}

#[test]
fn the_reference_page_is_current() {
    let marker = format!("<!-- The rest is written by: {COMMAND} -->\n");
    let page = fs::read_to_string(PAGE).unwrap();
    let (prose, written) = page.split_once(&marker).expect("the page has the marker");
    if env::var_os("KRING_WRITE_DOCS").is_some() {
        fs::write(PAGE, format!("{prose}{marker}{}", tables())).unwrap();
    } else {
        assert!(written == tables(), "docs/configuration.md is out of date; run: {COMMAND}");
    }
}
