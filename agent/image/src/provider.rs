//! The logins that the node itself has: the kubelet's Docker config and its credential provider programs.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use serde::Deserialize;
use tokio::{io::AsyncWriteExt, process::Command};

use crate::{
    containerd,
    credentials::{self, Keyring, Login},
    daemon::Daemon,
};

/// What the kubelet allows a provider.
const TIMEOUT: Duration = Duration::from_secs(60);

/// Logins, and what went wrong in getting more: that is the likely cause if the registry then refuses us.
#[derive(Default)]
pub struct NodeLogins {
    pub logins: Vec<Login>,
    pub problems: Vec<String>,
}

#[derive(Deserialize)]
struct ProviderConfig {
    providers: Vec<Provider>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Provider {
    name: String,
    match_images: Vec<String>,
    api_version: String,
    args: Option<Vec<String>>,
    env: Option<Vec<Variable>>,
    token_attributes: Option<TokenAttributes>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TokenAttributes {
    require_service_account: bool,
}

#[derive(Deserialize)]
struct Variable {
    name: String,
    #[serde(default)]
    value: String,
}

/// `image` is `host/repository`.
pub async fn node_logins(image: &str) -> NodeLogins {
    let wanted = image.to_owned();
    let read = tokio::task::spawn_blocking(move || {
        let kubelet = Daemon::find("kubelet");
        let mut found = NodeLogins {
            logins: docker_config(&kubelet, &wanted),
            problems: Vec::new(),
        };
        let files = kubelet
            .flag("--image-credential-provider-config")
            .map(|path| config_files(Path::new(path)));
        let mut providers = Vec::new();
        for file in files.unwrap_or_default() {
            match read_providers(&file) {
                Ok(more) => providers.extend(more),
                Err(problem) => found
                    .problems
                    .push(format!("{}: {problem}", file.display())),
            }
        }
        (kubelet, providers, found)
    });
    let (kubelet, providers, mut found) = read.await.unwrap_or_default();
    let programs = Path::new(
        kubelet
            .flag("--image-credential-provider-bin-dir")
            .unwrap_or("/"),
    );
    for provider in providers.iter().filter(|p| {
        p.match_images
            .iter()
            .any(|glob| credentials::matches(glob, image))
    }) {
        match provider.ask(programs, &kubelet.environment, image).await {
            Ok(keyring) => found.logins.extend(keyring.lookup(image)),
            Err(problem) => found
                .problems
                .push(format!("credential provider {} {problem}", provider.name)),
        }
    }
    found
}

fn docker_config(kubelet: &Daemon, image: &str) -> Vec<Login> {
    let root = Path::new(kubelet.flag("--root-dir").unwrap_or("/var/lib/kubelet"));
    let home = Path::new(kubelet.environment.get("HOME").map_or("/", String::as_str));
    let files = [
        root.join("config.json"),
        home.join(".docker/config.json"),
        "/.docker/config.json".into(),
        root.join(".dockercfg"),
        home.join(".dockercfg"),
    ];
    let keyring = files
        .iter()
        .find_map(|file| Keyring::parse(&fs::read(file).ok()?));
    keyring.unwrap_or_default().lookup(image).collect()
}

/// The flag names a file, or a folder of them.
fn config_files(path: &Path) -> Vec<PathBuf> {
    if !path.is_dir() {
        return vec![path.to_owned()];
    }
    let mut files = containerd::expand(&path.join("*"));
    files.retain(|file| {
        file.extension()
            .is_some_and(|ext| ext == "json" || ext == "yaml" || ext == "yml")
    });
    files
}

fn read_providers(file: &Path) -> Result<Vec<Provider>, String> {
    let text = fs::read_to_string(file).map_err(|error| error.to_string())?;
    // The parser's error quotes the file, whose `env` may hold keys.
    let config: ProviderConfig =
        serde_saphyr::from_str(&text).map_err(|_| "not a CredentialProviderConfig")?;
    Ok(config.providers)
}

impl Provider {
    async fn ask(
        &self,
        programs: &Path,
        kubelets: &BTreeMap<String, String>,
        image: &str,
    ) -> Result<Keyring, String> {
        #[derive(Deserialize)]
        struct Response {
            auth: Option<Keyring>,
        }
        if self
            .token_attributes
            .as_ref()
            .is_some_and(|it| it.require_service_account)
        {
            return Err(
                "serves only pods with a service account; give the chart a pull secret".into(),
            );
        }
        let request = serde_json::json!({ "apiVersion": self.api_version, "kind": "CredentialProviderRequest", "image": image });
        let mut command = Command::new(programs.join(&self.name));
        command
            .args(self.args.iter().flatten())
            .env_clear()
            .envs(kubelets);
        command.envs(
            self.env
                .iter()
                .flatten()
                .map(|variable| (&variable.name, &variable.value)),
        );
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        let run = async {
            let mut child = command.spawn()?;
            if let Some(mut stdin) = child.stdin.take() {
                // A program may answer without reading; its exit status decides.
                let _ = stdin.write_all(format!("{request}\n").as_bytes()).await;
            }
            child.wait_with_output().await
        };
        let output = tokio::time::timeout(TIMEOUT, run)
            .await
            .map_err(|_| format!("gave no answer in {TIMEOUT:?}"))?;
        let output = output.map_err(|error| format!("cannot run: {error}"))?;
        if !output.status.success() {
            let stderr = String::from_utf8_lossy(&output.stderr);
            return Err(format!(
                "failed ({}): {:.200}",
                output.status,
                stderr.lines().last().unwrap_or_default()
            ));
        }
        let response: Response = serde_json::from_slice(&output.stdout)
            .map_err(|_| "did not print a CredentialProviderResponse")?;
        Ok(response.auth.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn ask(script: &str) -> Result<Keyring, String> {
        let config = serde_json::json!({ "providers": [{
            "name": "sh", "matchImages": ["*.example"], "defaultCacheDuration": "1h",
            "apiVersion": "credentialprovider.kubelet.k8s.io/v1",
            "args": ["-c", script], "env": [{ "name": "WORD", "value": "sesame" }],
        }]});
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, config.to_string()).unwrap();
        read_providers(file.path()).unwrap()[0]
            .ask(Path::new("/bin"), &BTreeMap::new(), "r.example/pkg")
            .await
    }

    #[tokio::test]
    async fn a_provider_gets_the_request_and_its_environment() {
        let script = r#"read -r request; case $request in *r.example/pkg*)
            printf '{"auth": {"*.example": {"username": "u", "password": "%s"}}}' "$WORD";; esac"#;
        let login = ask(script)
            .await
            .unwrap()
            .lookup("r.example/pkg")
            .next()
            .unwrap();
        assert_eq!(login.basic(), Some(("u".into(), "sesame".into())));
    }

    #[tokio::test]
    async fn a_provider_that_needs_a_pods_token_is_not_run() {
        let config = "{name: 'false', matchImages: [], apiVersion: v1, tokenAttributes: {requireServiceAccount: true}}";
        let provider: Provider = serde_saphyr::from_str(config).unwrap();
        let problem = provider
            .ask(Path::new("/bin"), &BTreeMap::new(), "r.example/pkg")
            .await
            .err()
            .unwrap();
        assert!(problem.contains("service account"), "{problem}");
    }

    #[tokio::test]
    async fn a_failing_provider_says_why() {
        let problem = ask("echo no role attached >&2; exit 3")
            .await
            .err()
            .unwrap();
        assert!(problem.contains("no role attached"), "{problem}");
    }
}
