//! The host's journal.

pub use log::Level;
use log::{Log, Record};
use serde::{Deserialize, Serialize};
use systemd_journal_logger::JournalLog;

/// What a line is about. Each becomes a `NODEWRIGHT_*` field.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Fields {
    pub resource: String,
    pub package: String,
    pub version: String,
    pub stage: String,
    pub step: String,
}

/// Writes nothing on a host without journald.
pub struct Journal(Option<JournalLog>);

impl Journal {
    pub fn open(fields: &Fields) -> Self {
        let fields = [
            ("NODEWRIGHT_RESOURCE", &fields.resource),
            ("NODEWRIGHT_PACKAGE", &fields.package),
            ("NODEWRIGHT_VERSION", &fields.version),
            ("NODEWRIGHT_STAGE", &fields.stage),
            ("NODEWRIGHT_STEP", &fields.step),
        ];
        Self(JournalLog::empty().ok().map(|log| {
            log.with_syslog_identifier("nodewright".into())
                .with_extra_fields(fields)
        }))
    }

    pub fn write(&self, level: Level, line: &str) {
        if let Some(journal) = &self.0 {
            journal.log(
                &Record::builder()
                    .level(level)
                    .args(format_args!("{line}"))
                    .build(),
            );
        }
    }
}
