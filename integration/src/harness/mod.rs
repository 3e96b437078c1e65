//! Drives the lab as a user would, for tests, the demo and benchmarks.
//!
//! Calls block, and panic on failure, so that a test reads as a list of steps:
//!
//! ```text
//! let lab = Lab::test();
//! lab.apply_resource("tuning", json!({"runtimeRequired": true, "packages": {"a": script("touch /etc/a")}}));
//! lab.wait_released("w1");
//! lab.on("w1", "test -e /etc/a");
//! ```

mod audit;
pub mod chart;
mod fleet;
mod harm;
mod history;
mod hosts;
mod images;
mod nodes;
mod processes;
mod product;
mod proxy;
mod reset;
mod resources;
mod waiting;
mod workloads;

use std::ffi::OsStr;
use std::process::Command;

use anyhow::Result;
use kube::api::{GetParams, Patch, PatchParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::Request;
use serde_json::Value;
use tokio::runtime::Runtime;
use tokio_util::task::AbortOnDropHandle;

pub use self::audit::{AuditLog, Call};
pub use self::chart::{AGENTS, CONTROLLER, NAMESPACE};
pub use self::fleet::{Act, Fleet, POOL, Step, gpu_node};
pub use self::harm::{Harm, TRIED};
pub use self::history::{History, Version};
pub use self::images::package_layer;
pub use self::nodes::{GATE, NodeFacts};
pub use self::processes::Process;
pub use self::product::LEASES;
pub use self::proxy::Proxy;
pub use self::reset::Test;
pub use self::resources::*;
pub use self::workloads::{daemon_set, pod};
use crate::cluster::hub;
use crate::process::Run;
use crate::{layout, tools};

/// The hosts that every lab has.
pub const HOSTS: [&str; 3] = ["w1", "w2", "w3"];

/// A connection to the running lab, as its administrator.
pub struct Lab {
    pub client: kube::Client,
    config: kube::Config,
    runtime: Runtime,
    /// Events up to this resource version belong to earlier tests.
    events_after: u64,
}

impl Lab {
    /// Moves this thread to the lab's network, and connects.
    pub fn connect() -> Result<Self> {
        hub::enter_network()?;
        // It fails only if an earlier call has installed it.
        #[allow(deprecated, reason = "ring is the provider that the programs use")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        // Its thread inherits the network, and keeps watches going while the caller blocks on something else.
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()?;
        let (client, config) = runtime.block_on(async {
            let kubeconfig = Kubeconfig::read_from(layout::kubeconfig("admin"))?;
            let mut config =
                kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default())
                    .await?;
            config.proxy_url = None;
            anyhow::Ok((
                nodewright_service::client(
                    config.clone(),
                    nodewright_service::Persistence::Polite,
                )?,
                config,
            ))
        })?;
        Ok(Self {
            client,
            config,
            runtime,
            events_after: 0,
        })
    }

    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.block_on(future)
    }

    /// Runs a task beside the caller, until the handle is dropped.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> AbortOnDropHandle<()> {
        AbortOnDropHandle::new(self.runtime.spawn(task))
    }

    /// A command that finds the cluster, and `kubectl`, `helm` and our plugin.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let folders = [tools::kubernetes()]
            .into_iter()
            .chain(layout::build())
            .chain(std::env::split_paths(&inherited));
        let mut command = Command::new(program);
        command.env(
            "PATH",
            std::env::join_paths(folders).expect("the lab's folders have no colon in their names"),
        );
        command
            .env("KUBECONFIG", layout::kubeconfig("admin"))
            .env("KUBECACHEDIR", layout::state("kubectl-cache"));
        command.env("LAB_AUDIT_LOG", layout::log("audit"));
        command
    }

    /// Runs a shell command line as `lab run` would, and returns its output or its complaint.
    pub fn try_sh(&self, line: &str) -> Result<String, String> {
        self.command("bash")
            .args(["-euo", "pipefail", "-c", line])
            .run()
            .map_err(|error| error.to_string())
    }

    /// Runs `kubectl` with `arguments`, which are quoted as in a shell.
    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        must(self.try_sh(&format!("kubectl {arguments}")))
    }

    /// All that our plugin prints, whatever its exit code.
    #[track_caller]
    pub fn plugin(&self, arguments: &str) -> String {
        must(self.try_sh(&format!("kubectl nodewright {arguments} 2>&1 || true")))
    }

    /// Applies YAML or JSON, and returns the warnings that it drew or the refusal.
    pub fn try_apply(&self, manifest: impl ToString) -> Result<String, String> {
        let mut kubectl = self.command("kubectl");
        let output = must(
            must(
                kubectl
                    .args(["apply", "-f", "-"])
                    .feed(&manifest.to_string()),
            )
            .output(),
        );
        let remarks = String::from_utf8_lossy(&output.stderr).into_owned();
        if output.status.success() {
            Ok(remarks)
        } else {
            Err(remarks)
        }
    }

    /// Applies YAML or JSON, and returns the warnings that it drew.
    #[track_caller]
    pub fn apply(&self, manifest: impl ToString) -> String {
        must(self.try_apply(manifest))
    }

    pub fn get_text(&self, path: &str) -> Result<String> {
        let mut request = Request::new("").get("object", &GetParams::default())?;
        *request.uri_mut() = path.parse()?;
        Ok(self.block_on(self.client.request_text(request))?)
    }

    /// The object at an API path, or `None` if there is none. Any other failure panics.
    #[track_caller]
    pub fn get(&self, path: &str) -> Option<Value> {
        match self.get_text(path) {
            Err(error) if error.downcast_ref().is_some_and(is_not_found) => None,
            text => Some(must(serde_json::from_str(&must(text)))),
        }
    }

    /// The items of the collection at an API path.
    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        self.get(path)
            .and_then(|list| list["items"].as_array().cloned())
            .unwrap_or_default()
    }

    /// Creates an object in the collection at an API path, far sooner than `kubectl` would.
    #[track_caller]
    pub fn create(&self, collection: &str, object: &Value) -> Value {
        let request = must(
            Request::new(collection).create(&Default::default(), object.to_string().into_bytes()),
        );
        must(self.block_on(self.client.request(request)))
    }

    /// Sends a merge patch to the object at an API path.
    pub fn try_patch(&self, path: &str, patch: &Value) -> kube::Result<Value> {
        let (collection, name) = path
            .rsplit_once('/')
            .expect("an object's path ends in its name");
        let params = PatchParams {
            field_manager: Some("lab".into()),
            ..Default::default()
        };
        self.block_on(self.client.request(must(Request::new(collection).patch(
            name,
            &params,
            &Patch::Merge(patch),
        ))))
    }

    #[track_caller]
    pub fn patch(&self, path: &str, patch: Value) -> Value {
        must(self.try_patch(path, &patch))
    }

    /// Deletes the object or the whole collection at an API path, if it exists, with no grace period.
    #[track_caller]
    pub fn delete(&self, path: &str) {
        let mut request = must(Request::new("").delete(
            "object",
            &kube::api::DeleteParams::background().grace_period(0),
        ));
        *request.uri_mut() = must(path.parse());
        match self.block_on(self.client.request_text(request)) {
            Err(error) if is_not_found(&error) => {}
            outcome => drop(must(outcome)),
        }
    }
}

fn is_not_found(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 404)
}

/// Like `unwrap`, but prints the error as text: most of ours are several lines of another program's output.
#[track_caller]
pub fn must<T, E: std::fmt::Display>(result: Result<T, E>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error:#}"),
    }
}

/// The name of an API object.
pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}
