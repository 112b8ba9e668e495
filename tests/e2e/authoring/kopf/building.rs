//! `kopje build` on the files of a kopf operator.

use crate::support::*;
use std::fs;
use tempfile::TempDir;

fn folder(files: &[(&str, &str)]) -> TempDir {
    let dir = TempDir::new().unwrap();
    for (name, content) in files {
        let path = dir.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    dir
}

#[test]
fn files_and_modules_bring_what_they_name_and_what_cannot_work_is_reported() {
    let operator = "import kopf, os, yaml\n\
                    from subprocess import run as start\n\
                    import helper\n\
                    @kopf.on.create('pods', labels={'a': os.environ.get('LABEL', 'x')})\n\
                    def created(**_): start(['kubectl']); open('templates/pod.yaml'); open('server.key')\n";
    let dir = folder(&[
        ("src/operator.py", operator),
        (
            "src/helper.py",
            "import threading\n\ndef go(): threading.Thread(target=print).start()\n",
        ),
        (
            "extra/__init__.py",
            "import kopf\n@kopf.timer('nodes', interval=1)\ndef ticking(**_): pass\n",
        ),
        ("templates/pod.yaml", "kind: Pod"),
        ("notes.txt", "of no use"),
        ("server.key", "-----BEGIN PRIVATE KEY-----"),
        (
            "needs.txt",
            "\u{feff}kopf[full-auth]==1.30 \\\r\n  --hash=sha256:00\r\nurllib3==1.25.9 # old\r\n",
        ),
        ("out/my-operator.yaml", "env: {LABEL: y}"),
    ]);
    let arguments = "build src/operator.py --module extra --requirements needs.txt --name my-operator --out out";
    let said = kopje(&dir, arguments)
        .env("LABEL", "of-the-builder")
        .exits(0, "")
        .1;
    assert_has(
        &said,
        &[
            "src/operator.py:5 uses subprocess.run, which will fail: a plugin cannot start a program",
            "src/helper.py:3 uses threading.Thread, which will fail: a plugin has no threads",
            "Added pyyaml",
            "Took urllib3>=1.26.20,<2, since urllib3==1.25.9",
            "Left out server.key",
            "holds these files too: templates/pod.yaml\n",
        ],
    );
    let wasm = fs::read(dir.path().join("out/my-operator.wasm")).unwrap();
    assert!(!wasm.windows(14).any(|bytes| bytes == b"of-the-builder"));
    assert_eq!(
        fs::read_to_string(dir.path().join("out/my-operator.yaml")).unwrap(),
        "env: {LABEL: y}"
    );
    assert!(!dir.path().join(".kopje").exists() && !dir.path().join("sdk").exists());
    assert_has(
        &kopje(&dir, "inspect out/my-operator.wasm").text(),
        &["my-operator", "created", "ticking"],
    );
}

#[test]
fn a_mistake_in_a_decorator_fails_the_build_with_its_line() {
    let dir = folder(&[(
        "op.py",
        "import kopf\n\n@kopf.on.create('pods', intervall=1)\ndef f(**_): pass\n",
    )]);
    assert_has(
        &kopje(&dir, "build op.py").exits(1, "").1,
        &["op.py:3", "has no option 'intervall'"],
    );
    kopje(&dir, "build nowhere.py").says(1, "nowhere.py cannot be read");
}
