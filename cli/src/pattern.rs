//! A node name on the command line.

use regex::Regex;

/// A regular expression for a whole name, so that `w1` is not also `w10`.
#[derive(Clone)]
pub struct Pattern {
    pub text: String,
    pub whole: Regex,
}

impl std::str::FromStr for Pattern {
    type Err = regex::Error;

    fn from_str(text: &str) -> Result<Self, regex::Error> {
        // On its own first, so that a complaint quotes the user's text and `a)|(b` cannot undo the anchors.
        Regex::new(text)?;
        Ok(Self {
            text: text.into(),
            whole: Regex::new(&format!("^(?:{text})$"))?,
        })
    }
}
