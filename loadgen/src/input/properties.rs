//! Java's properties format, as in a driver's blocks and in `server.properties`.

#[derive(Clone, Debug)]
pub struct Property {
    pub key: String,
    pub value: String,
    /// File and line, for messages.
    pub place: String,
}

/// Reads `text`, which begins on `first_line` of `file`. Keys come back in lower case.
pub fn parse(file: &str, first_line: usize, text: &str) -> Vec<Property> {
    let mut properties = Vec::new();
    let mut lines = text.lines().map(str::trim).zip(first_line..);
    while let Some((line, number)) = lines.next() {
        if line.is_empty() || line.starts_with(['#', '!']) {
            continue;
        }
        let mut line = line.to_owned();
        while line.chars().rev().take_while(|letter| *letter == '\\').count() % 2 == 1 {
            line.pop();
            line.push_str(lines.next().map_or("", |(next, _)| next));
        }
        let (key, rest) = line.split_at(line.find(['=', ':', ' ', '\t']).unwrap_or(line.len()));
        let rest = rest.trim_start();
        let value = unquote(rest.strip_prefix(['=', ':']).unwrap_or(rest).trim());
        properties.push(Property {
            key: key.to_lowercase(),
            value: value.replace("\\:", ":").replace("\\=", "="),
            place: format!("{file}:{number}"),
        });
    }
    properties
}

fn unquote(value: &str) -> &str {
    let within = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    within('"').or_else(|| within('\'')).unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_separator_and_continued_lines_are_read() {
        let read = parse("f", 10, "# note\nA=1\nb : \"2\"\n\nc x\\:1,\\\n  y\n");
        let read: Vec<_> =
            read.iter().map(|one| format!("{} {}={}", one.place, one.key, one.value)).collect();
        assert_eq!(read, ["f:11 a=1", "f:12 b=2", "f:14 c=x:1,y"]);
    }
}
