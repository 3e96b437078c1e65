//! What the user sees. Text from the cluster may be a node's own, so all of it is cleaned on its way to a terminal.

use std::{fmt::Display, io::Write};

use anstyle::{AnsiColor, Style};
use anyhow::Result;
use nodewright_api::{
    status::State,
    time::{self, Timestamp},
};
use serde::Serialize;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const WARNING: Style = AnsiColor::Yellow.on_default();

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Wide,
    Json,
    Yaml,
}

impl Format {
    pub fn is_for_people(self) -> bool {
        matches!(self, Self::Table | Self::Wide)
    }

    pub fn render(
        self,
        value: &impl Serialize,
        for_people: impl FnOnce(&mut Page),
    ) -> Result<Page> {
        let mut page = Page {
            text: String::new(),
            wide: self == Self::Wide,
        };
        match self {
            Self::Table | Self::Wide => for_people(&mut page),
            Self::Json => page.text = escaped(&serde_json::to_string_pretty(value)?) + "\n",
            Self::Yaml => page.text = format!("---\n{}", serde_saphyr::to_string(value)?),
        }
        Ok(page)
    }

    pub fn show(self, value: &impl Serialize, for_people: impl FnOnce(&mut Page)) -> Result<()> {
        self.render(value, for_people)?.print()
    }
}

/// Lines with colours, which are dropped unless they go to a terminal.
#[derive(Default, PartialEq)]
pub struct Page {
    text: String,
    pub wide: bool,
}

impl Page {
    /// One line, of pieces in their own styles.
    pub fn pieces(&mut self, pieces: &[(Style, &str)]) {
        for (style, text) in pieces {
            self.text += &format!("{style}{}{style:#}", clean(text).replace('\n', " "));
        }
        self.text.push('\n');
    }

    /// Every line of `text` is indented.
    pub fn put(&mut self, indent: usize, style: Style, text: impl Display) {
        text.to_string()
            .split('\n')
            .for_each(|line| self.pieces(&[(PLAIN, &" ".repeat(indent)), (style, line)]));
    }

    pub fn line(&mut self, text: impl Display) {
        self.put(0, PLAIN, text);
    }

    /// An empty line, unless the page is still empty.
    pub fn gap(&mut self) {
        self.text.extend((!self.text.is_empty()).then_some('\n'));
    }

    pub fn heading(&mut self, text: &str) {
        self.gap();
        self.put(0, BOLD, text);
    }

    /// Aligned columns, each cell cut to its first line. A cell that is a state has its colour.
    pub fn table(&mut self, indent: usize, rows: impl IntoIterator<Item = Vec<String>>) {
        let first_line = |cell: &String| clean(cell.lines().next().unwrap_or_default());
        let rows: Vec<Vec<String>> = rows
            .into_iter()
            .map(|row| row.iter().map(first_line).collect())
            .collect();
        let width = |column: usize| {
            rows.iter()
                .filter_map(|row| Some(row.get(column)?.chars().count()))
                .max()
        };
        let widths: Vec<usize> = (0..).map_while(width).collect();
        for row in &rows {
            let mut line = " ".repeat(indent);
            for (cell, width) in row.iter().zip(&widths) {
                let style = State::worst_first()
                    .find(|state| state.as_str() == cell)
                    .map_or(PLAIN, colour);
                line += &format!(
                    "{style}{cell}{style:#}{}",
                    " ".repeat(width + 3 - cell.chars().count())
                );
            }
            self.text += line.trim_end();
            self.text.push('\n');
        }
    }

    /// All of them when the output is wide, and otherwise the first few.
    pub fn names(&self, names: &[String]) -> String {
        if self.wide {
            names.join(", ")
        } else {
            nodewright_api::text::list(names, names.len())
        }
    }

    pub fn print(&self) -> Result<()> {
        let mut out = anstream::stdout().lock();
        out.write_all(self.text.as_bytes())?;
        Ok(out.flush()?)
    }

    pub fn print_aside(&self) {
        anstream::stderr().write_all(self.text.as_bytes()).ok();
    }
}

pub fn colour(state: State) -> Style {
    match state {
        State::Complete => AnsiColor::Green.on_default(),
        State::InProgress => AnsiColor::Cyan.on_default(),
        State::Blocked | State::Unknown => WARNING,
        State::Erroring => AnsiColor::Red.on_default(),
        State::Waiting | State::Paused | State::Disabled => PLAIN,
    }
}

/// Control characters, and those that turn the direction of text around.
fn is_unsafe(c: char) -> bool {
    (c.is_control() && c != '\n' && c != '\t')
        || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn clean(text: &str) -> String {
    anstream::adapter::strip_str(text)
        .flat_map(str::chars)
        .filter(|c| !is_unsafe(*c))
        .collect()
}

/// JSON itself escapes only the first 32 characters.
fn escaped(json: &str) -> String {
    json.chars()
        .fold(String::with_capacity(json.len()), |mut text, c| {
            if is_unsafe(c) {
                text += &format!("\\u{:04x}", u32::from(c))
            } else {
                text.push(c)
            }
            text
        })
}

/// A line on standard error.
pub fn complain(level: &str, message: impl Display) {
    let mut page = Page::default();
    page.line(format!("{level}: {message}"));
    page.print_aside();
}

/// An error's causes, each once. Of the API server's answer only the message is for people.
pub fn explain(error: &anyhow::Error) -> String {
    let mut causes: Vec<String> = Vec::new();
    for cause in error.chain() {
        if let Some(kube::Error::Api(status)) = cause.downcast_ref() {
            causes.push(status.message.clone());
            break;
        }
        let text = cause.to_string();
        causes.extend(
            causes
                .last()
                .is_none_or(|last| !last.contains(&text))
                .then_some(text),
        );
    }
    causes.join(": ")
}

pub fn age(since: Timestamp, now: Timestamp) -> String {
    match time::until(since, now).as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a\u{1b}[2J\u{1b}]0;title\u{7}b\r\u{9b}\u{202e}é\tc";

    #[test]
    fn a_nodes_text_cannot_steer_the_terminal() {
        assert_eq!(clean(HOSTILE), "abé\tc");
    }

    #[test]
    fn json_and_yaml_keep_the_text_and_escape_it() {
        for format in [Format::Json, Format::Yaml] {
            let text = format.render(&[HOSTILE], |_| {}).unwrap().text;
            assert!(
                !text.chars().any(|c| c.is_control() && c != '\n'),
                "{text:?}"
            );
            assert_eq!(
                serde_saphyr::from_str::<Vec<String>>(&text).unwrap(),
                [HOSTILE]
            );
        }
    }
}
