//! A real Prometheus on the lab's network.

use std::fs::{self, File};
use std::process::{Child, Command};

use nodewright_integration::process::Run;
use nodewright_integration::*;
use tempfile::TempDir;

pub struct Prometheus {
    process: Child,
    folder: TempDir,
}

pub fn address() -> String {
    format!("{}:9090", layout::HUB_ADDRESS)
}

pub fn program(name: &str) -> Command {
    tools::from_root(&tools::prometheus_root(), name)
}

impl Prometheus {
    pub fn start(targets: &[String], rules: &Value) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": ["rules.json"],
            "scrape_configs": [{"job_name": "nodewright", "static_configs": [{"targets": targets}]}],
        });
        fs::write(folder.path().join("prometheus.json"), config.to_string()).unwrap();
        fs::write(folder.path().join("rules.json"), rules.to_string()).unwrap();
        let mut command = program("prometheus");
        command
            .current_dir(&folder)
            .stderr(File::create(folder.path().join("log")).unwrap());
        command.args([
            "--config.file=prometheus.json",
            "--storage.tsdb.path=data",
            "--web.listen-address",
            &address(),
        ]);
        Self {
            process: command.spawn().unwrap(),
            folder,
        }
    }

    /// The series that a query finds now; none while Prometheus starts. A query that it refuses fails the test.
    pub fn query(&self, query: &str) -> Vec<Value> {
        let mut curl = Command::new("curl");
        curl.args([
            "-sS",
            "--data-urlencode",
            &format!("query={query}"),
            &format!("http://{}/api/v1/query", address()),
        ]);
        let answer: Value = curl
            .run()
            .ok()
            .and_then(|text| serde_json::from_str(&text).ok())
            .unwrap_or_default();
        assert_ne!(answer["status"], "error", "{query}: {answer}");
        answer["data"]["result"]
            .as_array()
            .cloned()
            .unwrap_or_default()
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
        if std::thread::panicking() {
            eprintln!(
                "{}",
                fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
            );
        }
    }
}
