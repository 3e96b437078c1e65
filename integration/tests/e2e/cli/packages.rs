//! Writing, publishing and debugging a package.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use nodewright_integration::layout::{HUB_ADDRESS, REGISTRY};

use super::*;

#[test]
fn a_new_user_publishes_a_package_breaks_it_finds_the_cause_and_mends_it() {
    let (terminal, name) = (Terminal::new(), unique("hello"));
    terminal.expect(
        &format!("package init {name}"),
        0,
        &["config.json", "package push"],
    );
    terminal.expect(&format!("package init {name}"), 1, &["exists already"]);
    terminal.expect(&format!("package validate {name}"), 0, &["0.1.0 is valid"]);
    terminal.expect(
        &format!("package push {name} {REGISTRY}/{name}"),
        1,
        &["--plain-http"],
    );
    let push = format!("package push {name} {REGISTRY}/{name} --plain-http");
    terminal.expect(&format!("{push} --dry-run"), 0, &["(dry run)"]);
    terminal.expect(&push, 0, &["pushed"]);
    terminal.expect(&push, 0, &["unchanged"]);
    let spec = |version| {
        let package = json!({"image": format!("{REGISTRY}/{name}"), "version": version, "uninstall": {"enabled": true}});
        on_nodes(&["w1"], required(package))
    };
    terminal.apply_resource(&name, spec("0.1.0"));
    terminal.expect(&format!("status {name} --watch"), 0, &["1/1 complete"]);
    terminal.on("w1", &format!("test -e /var/lib/{name}/installed"));

    terminal.sh(&format!(
        r#"echo 'printf "\033[2Jno driver\n"; exit 7' >>{name}/skyhook_dir/apply.sh"#
    ));
    terminal.expect(&push, 1, &["other content", "--force"]);
    let push = format!("package push {name} {REGISTRY}/{name}:0.2.0 --plain-http");
    terminal.expect(&push, 0, &["pushed"]);
    terminal.apply_resource(&name, spec("0.2.0"));
    terminal.wait_why("w1", "StepFailed");
    terminal.expect(
        "status",
        3,
        &[
            "1 erroring, StepFailed",
            "no driver",
            "Next: kubectl nodewright why w1",
        ],
    );
    terminal.expect("why w1", 3, &["stage upgrade", "no driver", "since"]);
    terminal.expect(
        "package status setup --stage upgrade -o wide",
        0,
        &["w1", "erroring", "exited 7"],
    );
    let next = |place: usize| {
        terminal.json("why w1")["next"][place]["command"]
            .as_str()
            .unwrap()
            .replace("kubectl nodewright ", "")
    };
    let (logs, rerun) = (next(0), next(1));
    let text = terminal.expect(
        &logs,
        0,
        &[
            "==> apply apply.sh, version 0.1.0",
            "==> upgrade apply.sh",
            "\nno driver\n",
        ],
    );
    assert!(!text.contains('\u{1b}'));

    terminal.sh(&format!("sed -i '$d' {name}/skyhook_dir/apply.sh"));
    terminal.expect(&format!("{push} --force"), 0, &["pushed"]);
    terminal.expect(&format!("{rerun} -y"), 0, &["node w1: rerun package setup"]);
    terminal.wait_why("w1", "Complete");
    terminal.delete_resource(&name);
    terminal.on(
        "w1",
        &format!("test ! -e /var/lib/{name}/installed && rmdir /var/lib/{name}"),
    );
}

#[test]
fn logs_follow_live_through_a_new_agent_and_a_reboot_with_no_line_twice() {
    let (terminal, name) = (Terminal::new(), unique("logs"));
    let [host, _] = terminal.spare_hosts();
    let mut package = interrupting("reboot", &format!("echo first; {HOLD}; echo second"));
    package["configMap"]["post_interrupt.sh"] = json!("echo third; echo fourth");
    terminal.apply_resource(
        &name,
        on_nodes(
            &[host],
            json!({"runtimeRequired": true, "packages": {"a": package, "b": script("echo other")}}),
        ),
    );
    let follower = terminal.start("package logs a -f");
    follower.wait_says("first");
    terminal.restart_agent(host);
    terminal.let_go(host);
    terminal.wait_status(&name, "complete");
    follower.wait_says("fourth");
    let output = |text: String| -> Vec<String> {
        let words = ["first", "second", "third", "fourth", "other"];
        text.lines()
            .filter(|line| words.contains(line))
            .map(String::from)
            .collect()
    };
    assert_eq!(
        output(follower.text()),
        ["first", "second", "third", "fourth"]
    );
    assert_eq!(follower.text().matches("==> apply").count(), 1);
    drop(follower);
    terminal.wait_on(host, "! grep -qsa -e '--foll[o]w' /proc/[0-9]*/cmdline");

    assert_eq!(
        output(terminal.expect("package logs a --stage apply", 0, &[])),
        ["first", "second"]
    );
    assert_eq!(
        output(terminal.expect("package logs a --tail 1", 0, &["==> post-interrupt"])),
        ["fourth"]
    );
    assert_eq!(output(terminal.expect("package logs b", 0, &[])), ["other"]);
    terminal.expect(
        &format!("why {host}"),
        0,
        &["Reboots", &format!("for {name}: a")],
    );
    terminal.expect(
        "package logs c",
        1,
        &["no resource has a package c; choose from a, b"],
    );
}

/// A registry that takes anything from `user:secret`, and keeps nothing.
fn locked_registry() -> String {
    let listener = TcpListener::bind((HUB_ADDRESS, 0)).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let (mut reader, mut head) = (BufReader::new(&stream), String::new());
            while reader.read_line(&mut head).unwrap() > 2 {}
            let length = head
                .lines()
                .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            reader
                .read_exact(&mut vec![0; length.unwrap_or(0)])
                .unwrap();
            let status = match head.split(' ').next().unwrap() {
                _ if !head.contains("Basic dXNlcjpzZWNyZXQ=") => 401,
                "POST" => 202,
                "PUT" => 201,
                _ => 404,
            };
            let body = r#"{"errors": [{"code": "MANIFEST_UNKNOWN", "message": ""}]}"#;
            let headers = "connection: close\r\nwww-authenticate: Basic realm=\"lab\"\r\nlocation: /v2/a/upload";
            write!(
                &stream,
                "HTTP/1.1 {status} X\r\n{headers}\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            )
            .ok();
        }
    });
    address
}

#[test]
fn a_push_logs_in_as_docker_would_and_a_broken_package_is_not_published() {
    let (terminal, registry) = (Terminal::new(), locked_registry());
    terminal.expect("package init Bad_Name", 1, &["--name"]);
    terminal.expect("package init a", 0, &[]);
    let push = format!("package push a {registry}/a --plain-http");
    terminal.expect(&push, 1, &["has no login"]);
    terminal.write(
        "config.json",
        json!({"auths": {&registry: {"auth": "dXNlcjpzZWNyZXQ="}}}),
    );
    terminal.expect(&push, 0, &["pushed"]);
    terminal.write("config.json", json!({"credsStore": "lab"}));
    terminal.write(
        "docker-credential-lab",
        "#!/bin/sh\ncat >/dev/null; echo '{\"Username\": \"user\", \"Secret\": \"secret\"}'",
    );
    assert_eq!(
        terminal
            .sh(&format!(
                "chmod +x docker-*; PATH=$PWD:$PATH kubectl nodewright {push}"
            ))
            .0,
        0
    );

    terminal.write("config.json", "{}");
    let name = unique("arches");
    terminal.expect(
        &format!("package push a {REGISTRY}/{name} --plain-http"),
        0,
        &[],
    );
    let accept = "Accept: application/vnd.oci.image.index.v1+json";
    let index = terminal
        .sh(&format!(
            "curl -sH '{accept}' {REGISTRY}/v2/{name}/manifests/0.1.0"
        ))
        .1;
    assert!(index.contains("amd64") && index.contains("arm64"));
    terminal.sh("rm a/skyhook_dir/apply_check.sh");
    terminal.expect(
        "package validate a",
        1,
        &["the package has no skyhook_dir/apply_check.sh"],
    );
    terminal.expect(&push, 1, &["not a valid package"]);
}
