//! What kubectl's users expect of any command.

use super::*;

#[test]
fn flags_colour_pipes_and_completion_work_as_in_kubectl() {
    let terminal = Terminal::new();
    terminal.apply_resource("base", required(script("")));
    terminal.wait_status("base", "complete");
    terminal.expect("version", 0, &["plugin:", "controller: "]);
    terminal.expect(
        "version -n elsewhere",
        1,
        &[
            "plugin:",
            "no controller is installed in namespace elsewhere",
        ],
    );
    terminal.expect("version --client --kubeconfig missing", 0, &["plugin:"]);
    terminal.expect("status --kubeconfig missing", 1, &["missing"]);
    terminal.expect("status --context nowhere", 1, &["nowhere"]);
    let chosen = "--kubeconfig $KUBECONFIG --context $(kubectl config current-context)";
    assert_eq!(
        terminal
            .sh(&format!(
                "flags=\"{chosen}\"; KUBECONFIG=none kubectl nodewright package logs setup $flags"
            ))
            .0,
        0
    );
    terminal.expect("why nowhere", 1, &["there is no node nowhere"]);
    terminal.expect("node list '('", 2, &["unclosed group"]);
    terminal.expect("package logs setup -o json", 2, &["no --output json"]);
    let yaml: Value =
        serde_saphyr::from_str(&terminal.expect("package status setup -o yaml", 0, &[])).unwrap();
    assert_eq!(
        (yaml.as_array().unwrap().len(), &yaml),
        (3, &terminal.json("package status setup"))
    );

    let on_terminal = |prefix: &str| {
        terminal
            .sh(&format!(
                "{prefix} script -qec 'kubectl nodewright status' /dev/null"
            ))
            .1
    };
    assert!(on_terminal("").contains("\u{1b}[32m"));
    assert!(
        !on_terminal("NO_COLOR=1").contains('\u{1b}')
            && !terminal.expect("status", 0, &[]).contains('\u{1b}')
    );
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = terminal
        .shell("kubectl nodewright node list")
        .stdout(writer)
        .output()
        .unwrap();
    assert_eq!(
        (output.status.code(), &output.stderr[..]),
        (Some(141), &b""[..])
    );

    let offers = |words: &str| {
        let text = terminal
            .sh(&format!(
                "kubectl __complete nodewright {words} 2>/dev/null"
            ))
            .1;
        text.lines()
            .filter(|line| !line.starts_with(':'))
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(offers("node re"), "reset release retire");
    assert_eq!(offers("why w"), "w1 w2 w3");
    assert_eq!(offers("pause ''"), "base");
    assert_eq!(offers("package logs --nodewright base ''"), "setup");
    assert_eq!(offers("status -o j"), "json");
    assert_eq!(offers("status --w"), "--watch");
}

#[test]
fn someone_who_may_only_read_gets_answers_but_no_logs_and_no_changes() {
    let terminal = Terminal::new();
    terminal.apply_resource("base", required(script("")));
    terminal.wait_status("base", "complete");
    let (user, kinds) = (
        unique("reader"),
        "nodes,pods,leases,controllerrevisions,deployments,nodewrights,skyhooks",
    );
    let policies = "deploymentpolicies.nodewright.nvidia.com,deploymentpolicies.skyhook.nvidia.com";
    terminal.kubectl(&format!(
        "create clusterrole {user} --verb=get,list --resource={kinds},{policies}"
    ));
    terminal.kubectl(&format!(
        "create clusterrolebinding {user} --clusterrole={user} --user={user}"
    ));
    let mut config: Value =
        serde_json::from_str(&terminal.kubectl("config view --raw --flatten -o json")).unwrap();
    config["users"][0]["user"]["as"] = json!(user);
    terminal.write("reader", config);

    terminal.wait("the reader has its rights", || {
        terminal
            .sh("kubectl nodewright status --kubeconfig reader")
            .0
            == 0
    });
    terminal.expect(
        "why w1 --kubeconfig reader",
        0,
        &["complete", "events is forbidden"],
    );
    terminal.expect(
        "package logs setup -f --kubeconfig reader",
        1,
        &["takes the right to exec"],
    );
    terminal.expect(
        "pause base --dry-run --kubeconfig reader",
        1,
        &["cannot patch"],
    );
    terminal.kubectl(&format!("delete clusterrole,clusterrolebinding {user}"));
}
