//! What kubectl's users expect of any command.

use super::*;

#[test]
fn flags_colour_pipes_and_completion_work_as_in_kubectl() {
    let desk = Desk::new();
    desk.apply_resource("base", required(script("")));
    desk.wait_status("base", "complete");
    desk.expect("version", 0, &["plugin:", "controller: "]);
    desk.expect(
        "version -n elsewhere",
        1,
        &[
            "plugin:",
            "no controller is installed in namespace elsewhere",
        ],
    );
    desk.expect("version --client --kubeconfig missing", 0, &["plugin:"]);
    desk.expect("status --kubeconfig missing", 1, &["missing"]);
    desk.expect("status --context nowhere", 1, &["nowhere"]);
    let chosen = "--kubeconfig $KUBECONFIG --context $(kubectl config current-context)";
    assert_eq!(
        desk.sh(&format!(
            "flags=\"{chosen}\"; KUBECONFIG=none kubectl nodewright package logs setup $flags"
        ))
        .0,
        0
    );
    desk.expect("why nowhere", 1, &["there is no node nowhere"]);
    desk.expect("node list '('", 2, &["unclosed group"]);
    desk.expect("package logs setup -o json", 2, &["no --output json"]);
    let yaml: Value =
        serde_saphyr::from_str(&desk.expect("package status setup -o yaml", 0, &[])).unwrap();
    assert_eq!(
        (yaml.as_array().unwrap().len(), &yaml),
        (3, &desk.json("package status setup"))
    );

    let on_terminal = |prefix: &str| {
        desk.sh(&format!(
            "{prefix} script -qec 'kubectl nodewright status' /dev/null"
        ))
        .1
    };
    assert!(on_terminal("").contains("\u{1b}[32m"));
    assert!(
        !on_terminal("NO_COLOR=1").contains('\u{1b}')
            && !desk.expect("status", 0, &[]).contains('\u{1b}')
    );
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = desk
        .shell("kubectl nodewright node list")
        .stdout(writer)
        .output()
        .unwrap();
    assert_eq!(
        (output.status.code(), &output.stderr[..]),
        (Some(141), &b""[..])
    );

    let offers = |words: &str| {
        let text = desk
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
    let desk = Desk::new();
    desk.apply_resource("base", required(script("")));
    desk.wait_status("base", "complete");
    let (user, kinds) = (
        unique("reader"),
        "nodes,pods,leases,controllerrevisions,deployments,nodewrights,skyhooks",
    );
    let policies = "deploymentpolicies.nodewright.nvidia.com,deploymentpolicies.skyhook.nvidia.com";
    desk.kubectl(&format!(
        "create clusterrole {user} --verb=get,list --resource={kinds},{policies}"
    ));
    desk.kubectl(&format!(
        "create clusterrolebinding {user} --clusterrole={user} --user={user}"
    ));
    let mut config: Value =
        serde_json::from_str(&desk.kubectl("config view --raw --flatten -o json")).unwrap();
    config["users"][0]["user"]["as"] = json!(user);
    desk.write("reader", config);

    desk.wait("the reader has its rights", || {
        desk.sh("kubectl nodewright status --kubeconfig reader").0 == 0
    });
    desk.expect(
        "why w1 --kubeconfig reader",
        0,
        &["complete", "events is forbidden"],
    );
    desk.expect(
        "package logs setup -f --kubeconfig reader",
        1,
        &["takes the right to exec"],
    );
    desk.expect(
        "pause base --dry-run --kubeconfig reader",
        1,
        &["cannot patch"],
    );
    desk.kubectl(&format!("delete clusterrole,clusterrolebinding {user}"));
}
