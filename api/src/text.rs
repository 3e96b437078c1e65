//! Making text fit: where space is limited, into JSON that others re-encode, and to the name that was meant.

use sha2::{Digest, Sha256};

/// 64 bits of SHA-256, in hexadecimal.
pub fn short_hash(content: impl AsRef<[u8]>) -> String {
    hex::encode(&Sha256::digest(content)[..8])
}

/// A Kubernetes name of at most `limit` bytes. Long names stay distinct through a hash.
pub fn fit(name: &str, limit: usize) -> String {
    if name.len() <= limit {
        return name.to_owned();
    }
    let hash = short_hash(name);
    format!(
        "{}-{hash}",
        head(name, limit - hash.len() - 1).trim_end_matches(['.', '-'])
    )
}

pub fn head(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

pub fn tail(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}

/// `a, b and 7 more`, given the first few of `total` names.
pub fn list(names: impl IntoIterator<Item = impl AsRef<str>>, total: usize) -> String {
    let shown: Vec<String> = names
        .into_iter()
        .take(10)
        .map(|name| name.as_ref().to_owned())
        .collect();
    match total.saturating_sub(shown.len()) {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// The same JSON, with these characters written as `\uXXXX`. They must be ones that occur only inside strings.
pub fn escape_in_json(json: &str, is_escaped: impl Fn(char) -> bool) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        if is_escaped(character) {
            escaped.extend(
                character
                    .encode_utf16(&mut [0; 2])
                    .iter()
                    .map(|unit| format!("\\u{unit:04x}")),
            );
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// The name that takes the fewest edits to reach, whatever the case.
pub fn nearest<'a>(name: &str, names: &[&'a str]) -> Option<&'a str> {
    names.iter().copied().min_by_key(|other| edits(name, other))
}

/// The nearest name, if a slip of the finger could have made `name` of it.
pub fn misspelling_of<'a>(name: &str, names: &[&'a str]) -> Option<&'a str> {
    nearest(name, names).filter(|other| *other != name && edits(name, other) <= 2)
}

fn edits(a: &str, b: &str) -> usize {
    strsim::osa_distance(&a.to_lowercase(), &b.to_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_stay_legal_and_distinct() {
        let long = |end| format!("{}.{}{end}", "a".repeat(45), "b".repeat(200));
        let (one, two) = (fit(&long(1), 63), fit(&long(2), 63));
        assert!(
            one.len() <= 63 && one != two && !one.contains(".-"),
            "{one} {two}"
        );
    }

    #[test]
    fn cuts_fall_between_characters() {
        assert_eq!((head("aé", 2), tail("éa", 2)), ("a", "a"));
    }
}
