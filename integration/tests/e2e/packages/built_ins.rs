//! The built-in packages that lab hosts can run for real.

use nodewright_integration::{Value, json};

use super::{NODE, Scene};

fn built_in(name: &str, files: Value) -> Value {
    json!({"a": {"builtin": name, "version": "1.0.0", "uninstall": {"enabled": true}, "configMap": files}})
}

#[test]
fn every_built_ins_example_is_accepted() {
    let scene = Scene::new();
    let each = "for dir in ../host-scripts/[a-z]*/; do cat ../daemonset/examples/$(basename $dir).yaml; echo ---; done";
    let accepted = scene
        .try_sh(&format!(
            "{each} | kubectl apply --dry-run=server --warnings-as-errors -f -"
        ))
        .unwrap();
    let built_ins = scene.try_sh("ls -d ../host-scripts/[a-z]*/").unwrap();
    assert_eq!(accepted.lines().count(), built_ins.lines().count());
}

#[test]
fn script_falls_back_to_apply_for_a_new_version() {
    let scene = Scene::new();
    let files =
        json!({"apply.sh": "echo apply >>/lab/trace", "apply_check.sh": "echo check >>/lab/trace"});
    for version in ["1.0.0", "2.0.0"] {
        scene.install(json!({"a": {"version": version, "configMap": files}}));
        assert_eq!(scene.trace(), ["apply", "check"]);
    }
}

#[test]
fn sysctl_sets_and_persists_values_and_puts_back_the_old_ones() {
    let scene = Scene::new();
    let live = || scene.sh("sysctl -n net.core.somaxconn net.ipv4.ip_local_port_range | xargs");
    let (before, file) = (live(), format!("/etc/sysctl.d/*{}_a.conf", scene.name));
    let settings = "\u{feff}# tuned\r\nnet.core.somaxconn=0x1234\r\nnet/ipv4/ip_local_port_range = 20000  60000\r\n-net.no.such = 1";
    scene.install(built_in("sysctl", json!({"a.conf": settings})));
    assert_eq!(live(), "4660 20000 60000");
    scene.sh(&format!(
        "sysctl -w net.core.somaxconn=1; sysctl --ignore -p {file}"
    ));
    assert_eq!(live(), "4660 20000 60000");

    for (settings, cause) in [
        ("net.no.such = 1", "no parameter net.no.such"),
        ("net.core.somaxconn = many", "refused net.core.somaxconn"),
        ("just words", "not of the form"),
    ] {
        scene.start(built_in("sysctl", json!({"a.conf": settings})));
        scene.wait_says(cause);
        scene.sh(&format!("grep 0x1234 {file}"));
    }

    let mut upgraded = built_in("sysctl", json!({"a.conf": "net.core.somaxconn = 777"}));
    upgraded["a"]["version"] = "2.0.0".into();
    scene.install(upgraded);
    assert_eq!(live(), format!("777 {}", before.split_once(' ').unwrap().1));
    scene.delete_resource(&scene.name);
    assert_eq!(live(), before);
    scene.sh(&format!("! ls {file}"));
}

#[test]
fn files_sets_content_mode_and_owner_and_restores_the_originals() {
    let scene = Scene::new();
    scene.sh(
        "mkdir /lab/f; cd /lab/f; echo original >old; chown 7:8 old; chmod 604 old; ln -s old link",
    );
    let listing =
        || scene.sh("cd /lab/f; find . ! -type d -printf '%p %m %u:%g %s %y\\n' -o -print | sort");
    let before = listing();
    let list = "\u{feff}one /lab/f/old 0600 daemon\r\ntwo /lab/f/new/deep/a\\ b 4755 0:adm\r\none /lab/f/link\r\n";
    scene.install(built_in(
        "files",
        json!({"files.conf": list, "one": "1\r\n", "two": ""}),
    ));
    let expected = ".\n./link 644 root:root 3 f\n./new\n./new/deep\n./new/deep/a b 4755 root:adm 0 f\n./old 600 daemon:daemon 3 f";
    assert_eq!(listing(), expected);

    for (list, cause) in [
        ("absent /lab/f/x", "no key 'absent'"),
        ("one relative", "absolute path"),
        ("one /lab/f/x 999", "not octal"),
        ("one /lab/f/x 644 nobody-here", "no user 'nobody-here'"),
        ("one /lab/f/new", "is a folder"),
    ] {
        scene.start(built_in("files", json!({"files.conf": list, "one": "1"})));
        scene.wait_says(cause);
    }
    assert_eq!(listing(), expected);

    scene.install(built_in(
        "files",
        json!({"files.conf": "one /lab/f/old", "one": "edited"}),
    ));
    assert_eq!(
        scene.sh("cd /lab/f; ls | xargs; readlink link; cat old"),
        "link old\nold\nedited"
    );
    scene.delete_resource(&scene.name);
    assert_eq!(listing(), before);
}

#[test]
fn systemd_unit_restarts_only_what_changed_and_removes_it_all() {
    let scene = Scene::new();
    scene.afterwards(
        "systemctl disable --now lab-a lab-b || true; rm -rf /etc/systemd/system/lab-[ab].*",
    );
    let unit = |name: &str| {
        let start = format!(
            "ExecStartPre=/bin/sh -c 'echo {name} $WORD >>/lab/trace'\r\nExecStart=/bin/sleep 600"
        );
        format!("\u{feff}[Service]\r\n{start}\r\n[Install]\r\nWantedBy=multi-user.target\r\n")
    };
    let units = |word: &str| {
        let drop_in = format!("[Service]\nEnvironment=WORD={word}");
        let files = json!({"lab-a.service": unit("a"), "lab-b.service": unit("b"), "lab-a.service.d.word.conf": drop_in});
        built_in("systemd-unit", files)
    };
    scene.install(units("one"));
    let mut started = scene.trace();
    started.sort();
    assert_eq!(started, ["a one", "b"]);
    assert_eq!(
        scene.sh("systemctl is-enabled lab-a lab-b | xargs"),
        "enabled enabled"
    );
    scene.install(units("two"));
    assert_eq!(scene.trace(), ["a two"]);

    let broken =
        "[Service]\nType=oneshot\nExecStart=/bin/false\n[Install]\nWantedBy=multi-user.target";
    scene.start(built_in("systemd-unit", json!({"lab-a.service": broken})));
    scene.wait_says("lab-a.service did not start");
    scene.delete_resource(&scene.name);
    assert_eq!(scene.sh("systemctl list-units --all --no-legend 'lab-[ab]*'; find /etc/systemd -name 'lab-[ab]*'"), "");
}

#[test]
fn systemd_unit_gives_back_a_unit_that_the_host_had() {
    let scene = Scene::new();
    let path = "/etc/systemd/system/lab-own.service";
    scene.afterwards(&format!("systemctl disable --now lab-own; rm {path}"));
    let unit = |seconds| {
        format!(
            "[Service]\nType=exec\nExecStart=/bin/sleep {seconds}\n[Install]\nWantedBy=multi-user.target"
        )
    };
    let running = || {
        scene.sh("systemctl is-enabled lab-own; ps -o args= $(systemctl show --value -p MainPID lab-own)")
    };
    scene.write(path, &unit(601));
    scene.sh("systemctl enable --now lab-own");
    scene.install(built_in(
        "systemd-unit",
        json!({"lab-own.service": unit(602)}),
    ));
    assert_eq!(running(), "enabled\n/bin/sleep 602");
    scene.delete_resource(&scene.name);
    assert_eq!(running(), "enabled\n/bin/sleep 601");
}

/// Points apt at a folder of made-up packages, and at nothing else.
const LOCAL_REPOSITORY: &str = r#"
mkdir -p /lab/apt/{lists/partial,build/DEBIAN}; cd /lab/apt
while read -r name version depends; do
    printf 'Package: %s\nVersion: %s\nArchitecture: all\nMaintainer: lab\nDescription: x\n%b' \
        "$name" "$version" "${depends:+Depends: $depends\n}" >build/DEBIAN/control
    dpkg-deb -Znone --build build "$name-$version.deb"
    { cat build/DEBIAN/control; stat -c 'Size: %s' "$name-$version.deb"; echo "Filename: ./$name-$version.deb"
      echo "SHA256: $(sha256sum <"$name-$version.deb" | cut -c1-64)"; echo; } >>Packages
done <<<$'lab-tool 1.0\nlab-tool 2.0\nlab-had 1.0\nlab-needed 1.0\nlab-user 1.0 lab-needed'
echo 'deb [trusted=yes] file:/lab/apt ./' >sources.list
echo 'Dir::Etc::SourceList "/lab/apt/sources.list"; Dir::Etc::SourceParts "-"; Dir::State::Lists "/lab/apt/lists";' >/etc/apt/apt.conf.d/99lab
dpkg -i lab-had-1.0.deb
"#;

#[test]
fn os_packages_installs_with_apt_and_removes_only_its_own() {
    let scene = Scene::new();
    scene.afterwards(
        "rm /etc/apt/apt.conf.d/99lab; dpkg --purge lab-tool lab-had lab-needed lab-user",
    );
    scene.sh(LOCAL_REPOSITORY);
    let installed = || {
        scene.on(
            NODE,
            "dpkg -l 'lab-*' | awk '/^ii/ {print $2 \"=\" $3}' | xargs",
        )
    };
    scene.install(built_in(
        "os-packages",
        json!({"packages": "lab-tool=1.*\r\nlab-had lab-needed\r\n"}),
    ));
    assert_eq!(installed(), "lab-had=1.0 lab-needed=1.0 lab-tool=1.0");

    scene.sh("dpkg -i /lab/apt/lab-user-1.0.deb");
    scene.start(built_in(
        "os-packages",
        json!({"packages": "lab-tool lab-had lab-needed lab-absent"}),
    ));
    scene.wait_says("Unable to locate package lab-absent");
    scene.delete_resource(&scene.name);
    assert_eq!(installed(), "lab-had=1.0 lab-needed=1.0 lab-user=1.0");
}
