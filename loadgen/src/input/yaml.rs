//! A YAML tree that remembers lines, and typed reads whose errors name file, line and field.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Error, Result, anyhow, bail, ensure};
use foldhash::{HashMap, HashMapExt};
use saphyr_parser::{Event, Parser, ScalarStyle, Span, StrInput};

use super::{unknown, values};

const MAX_DEPTH: usize = 32;

#[derive(Clone)]
struct Node {
    line: usize,
    /// Shared, so that an alias costs nothing however often it is repeated.
    value: Rc<Value>,
}

enum Value {
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

/// Reads the one document of `text`, which must be a map.
pub fn parse(file: &str, text: &str) -> Result<Fields> {
    let text = untab(text);
    let mut builder =
        Builder { file, parser: Parser::new_from_str(&text), anchors: HashMap::new() };
    let mut documents = Vec::new();
    loop {
        match builder.next()? {
            (Event::StreamEnd, _) => break,
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            first => documents.push(builder.node(first, 0)?),
        }
    }
    documents.retain(|document| !matches!(*document.value, Value::Null));
    match documents.as_slice() {
        [] => bail!("{file}: the file is empty"),
        [node] => Field { file: file.into(), name: "the file".into(), node: node.clone() }.fields(),
        [_, second, ..] => {
            bail!("{file}:{}: a second document begins; use one a file", second.line)
        }
    }
}

/// YAML forbids tabs as indentation, but editors put them there.
fn untab(text: &str) -> String {
    let line = |line: &str| {
        let rest = line.trim_start_matches([' ', '\t']);
        format!(
            "{}{}\n",
            line[..line.len() - rest.len()].replace('\t', "    "),
            rest.replace(":\t", ": ")
        )
    };
    text.lines().map(line).collect()
}

struct Builder<'a> {
    file: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
}

impl<'a> Builder<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Span)> {
        let file = self.file;
        let event = self.parser.next().ok_or_else(|| anyhow!("{file}: the file ends too early"))?;
        event.map_err(|error| {
            anyhow!("{file}:{}: not valid YAML: {}", error.marker().line(), error.info())
        })
    }

    fn node(&mut self, (event, span): (Event<'a>, Span), depth: usize) -> Result<Node> {
        // A block's text begins on the line after its `|`.
        let block =
            matches!(event, Event::Scalar(_, ScalarStyle::Literal | ScalarStyle::Folded, ..));
        let (file, line) = (self.file, span.start.line() + usize::from(block));
        ensure!(depth < MAX_DEPTH, "{file}:{line}: nested more than {MAX_DEPTH} deep");
        let (value, anchor) = match event {
            Event::Scalar(text, ScalarStyle::Plain, anchor, _)
                if matches!(&*text, "" | "~" | "null" | "Null" | "NULL") =>
            {
                (Value::Null, anchor)
            }
            // A block of settings may have such bytes in its comments, and checks its own values.
            Event::Scalar(text, ..) if !block && text.contains(char::REPLACEMENT_CHARACTER) => {
                bail!("{file}:{line}: this is not text in UTF-8; save the file as UTF-8")
            }
            Event::Scalar(text, _, anchor, _) => (Value::Text(text.into_owned()), anchor),
            Event::SequenceStart(anchor, _) => (Value::List(self.children(depth)?), anchor),
            Event::MappingStart(anchor, _) => {
                let children = self.children(depth)?;
                let pairs =
                    children.as_chunks().0.iter().map(|[key, value]| (key.clone(), value.clone()));
                (Value::Map(pairs.collect()), anchor)
            }
            Event::Alias(anchor) if self.anchors.contains_key(&anchor) => {
                return Ok(self.anchors[&anchor].clone());
            }
            _ => bail!("{file}:{line}: not valid YAML: a value is missing or contains itself"),
        };
        let node = Node { line, value: Rc::new(value) };
        self.anchors.insert(anchor, node.clone());
        Ok(node)
    }

    fn children(&mut self, depth: usize) -> Result<Vec<Node>> {
        let mut children = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd | Event::MappingEnd, _) => return Ok(children),
                first => children.push(self.node(first, depth + 1)?),
            }
        }
    }
}

/// Letter case and separators do not tell two names apart.
pub fn fold(name: &str) -> String {
    name.to_lowercase().replace(['_', '-', ' '], "")
}

/// A value with the name and place under which it was found.
pub struct Field {
    file: Rc<str>,
    name: String,
    node: Node,
}

impl Field {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn file(&self) -> &str {
        &self.file
    }

    pub fn line(&self) -> usize {
        self.node.line
    }

    pub fn place(&self) -> String {
        match self.node.line {
            0 => self.file.to_string(),
            line => format!("{}:{line}", self.file),
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(*self.node.value, Value::Null)
    }

    pub fn is_text(&self) -> bool {
        matches!(*self.node.value, Value::Text(_))
    }

    pub fn wrong(&self, allowed: impl Display) -> Error {
        let found = match &*self.node.value {
            Value::Null => "empty".to_owned(),
            Value::Text(text) => format!("{:?}", text.chars().take(60).collect::<String>()),
            Value::List(_) => "a list".to_owned(),
            Value::Map(_) => "a map".to_owned(),
        };
        anyhow!("{}: {} is {found}; allowed: {allowed}", self.place(), self.name)
    }

    pub fn parse<T, A: Display>(&self, read: impl Fn(&str) -> Result<T, A>) -> Result<T> {
        let text = if let Value::Text(text) = &*self.node.value { text } else { "" };
        read(text).map_err(|allowed| self.wrong(allowed))
    }

    pub fn text(&self) -> Result<String> {
        self.parse(|text| if self.is_text() { Ok(text.to_owned()) } else { Err("text") })
    }

    pub fn number(&self, range: RangeInclusive<f64>) -> Result<f64> {
        self.parse(|text| {
            let number = values::number(text).filter(|number| range.contains(number));
            number.ok_or(format!("a number from {} to {}", range.start(), range.end()))
        })
    }

    pub fn count(&self, range: RangeInclusive<usize>) -> Result<usize> {
        self.parse(|text| {
            let whole =
                values::number(text).filter(|number| number.fract() == 0.0 && *number >= 0.0);
            let count = whole.map(|number| number as usize).filter(|count| range.contains(count));
            count.ok_or(format!("a whole number from {} to {}", range.start(), range.end()))
        })
    }

    fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        self.parse(|text| {
            let chosen = choices.iter().find(|(name, _)| fold(name) == fold(text));
            let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
            chosen.map(|(_, value)| *value).ok_or_else(names)
        })
    }

    /// Looks for the named file from the current directory, that of `beside`, then its parent.
    pub fn locate(&self, beside: &Path) -> Result<PathBuf> {
        let name = self.text()?.replace('\\', "/");
        let folder = beside.parent().unwrap_or(Path::new(""));
        let places = [PathBuf::from(&name), folder.join(&name), folder.join("..").join(&name)];
        let allowed = "a file in the current directory, the workload's or that one's parent";
        places.into_iter().find(|place| place.is_file()).ok_or_else(|| self.wrong(allowed))
    }

    pub fn items(&self) -> Result<Vec<Field>> {
        let Value::List(nodes) = &*self.node.value else { return Err(self.wrong("a list")) };
        Ok(nodes
            .iter()
            .map(|node| self.child(format!("an entry of {}", self.name), node.clone()))
            .collect())
    }

    /// The entries of a map, in order. An empty value is an empty map.
    pub fn entries(&self) -> Result<Vec<Field>> {
        let pairs = match &*self.node.value {
            Value::Map(pairs) => pairs.as_slice(),
            Value::Null => &[],
            _ => return Err(self.wrong("fields written as `name: value`")),
        };
        let entry = |(key, value): &(Node, Node)| {
            let name = self.child("a name".into(), key.clone()).text()?;
            let line = if matches!(*value.value, Value::Text(_)) { value.line } else { key.line };
            Ok(self.child(name.trim().to_owned(), Node { line, value: value.value.clone() }))
        };
        pairs.iter().map(entry).collect()
    }

    pub fn fields(&self) -> Result<Fields> {
        let unread = self.entries()?;
        let mut lines = HashMap::new();
        for field in &unread {
            if let Some(line) = lines.insert(fold(&field.name), field.line()) {
                bail!("{}: {} is given twice, first on line {line}", field.place(), field.name);
            }
        }
        Ok(Fields { place: self.place(), unread, known: Vec::new() })
    }

    fn child(&self, name: String, node: Node) -> Field {
        Field { file: self.file.clone(), name, node }
    }
}

/// A map whose fields are taken one by one; what is left over is unknown.
pub struct Fields {
    place: String,
    unread: Vec<Field>,
    known: Vec<&'static str>,
}

impl Fields {
    /// Gives a field a value that comes from no file.
    pub fn set(&mut self, place: &str, name: &str, text: &str) {
        self.unread.retain(|field| fold(&field.name) != fold(name));
        let node = Node { line: 0, value: Rc::new(Value::Text(text.to_owned())) };
        self.unread.push(Field { file: place.into(), name: name.to_owned(), node });
    }

    pub fn is_empty(&self) -> bool {
        self.unread.is_empty()
    }

    /// Takes a field even if its value is empty.
    pub fn take_any(&mut self, name: &'static str) -> Option<Field> {
        self.known.push(name);
        let index = self.unread.iter().position(|field| fold(&field.name) == fold(name))?;
        Some(self.unread.remove(index))
    }

    pub fn take(&mut self, name: &'static str) -> Option<Field> {
        self.take_any(name).filter(|field| !field.is_null())
    }

    pub fn read<T>(
        &mut self,
        name: &'static str,
        read: impl FnOnce(&Field) -> Result<T>,
    ) -> Result<Option<T>> {
        self.take(name).as_ref().map(read).transpose()
    }

    /// The first choice is the default.
    pub fn choose<T: Copy>(&mut self, name: &'static str, choices: &[(&str, T)]) -> Result<T> {
        Ok(self.read(name, |field| field.choice(choices))?.unwrap_or(choices[0].1))
    }

    pub fn require(&mut self, name: &'static str) -> Result<Field> {
        self.take(name).ok_or_else(|| anyhow!("{}: {name} is missing", self.place))
    }

    pub fn finish(self, warnings: &mut Vec<String>) {
        let warning = |field: &Field| {
            format!(
                "{}: {}",
                field.place(),
                unknown("field", &field.name, self.known.iter().copied())
            )
        };
        warnings.extend(self.unread.iter().map(warning));
    }
}
