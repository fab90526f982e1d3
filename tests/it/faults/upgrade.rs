//! Data directories that earlier versions wrote. tests/fixtures/README.md says what is in them.

use tempfile::TempDir;

use super::*;

/// What later versions may add to an LCR is not compared.
fn essence(line: &str) -> [Value; 5] {
    let lcr: Value = line.parse().unwrap();
    ["/position", "/transactionId", "/row/oldValues", "/row/newValues", "/ddl/ddlText"]
        .map(|path| lcr.pointer(path).cloned().unwrap_or_default())
}

#[test]
fn every_earlier_data_directory_opens_and_goes_on() {
    let fixtures = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")).unwrap();
    let mut archives: Vec<_> = fixtures.map(|entry| entry.unwrap().path()).collect();
    archives.retain(|path| path.extension().is_some_and(|extension| extension == "gz"));
    assert!(!archives.is_empty());
    archives.iter().for_each(|archive| go_on_from(archive));
}

fn go_on_from(fixture: &Path) {
    let dir = TempDir::new().unwrap();
    run(Command::new("tar").arg("-xzf").arg(fixture).current_dir(&dir)).succeeded();
    let server = Server::start_in(dir, &["--restricted"], &[]);
    let kept = |name| fs::read_to_string(server.dir().join(name)).unwrap();

    let (then, now) = (field(&kept("capture.json"), "capture"), status(&server));
    for name in ["etag", "status", "startScn", "capturedScn", "appliedScn", "requiredCheckpointScn", "ruleCount"] {
        assert!(now[name] == then[name] && !now[name].is_null(), "{name} was {}, and is {}", then[name], now[name]);
    }
    let holder = &now["progress"]["restartHolder"]["transactionId"];
    let versions = server.cli(&words("dictionary versions c --json")).json();
    assert!(versions["versions"].as_array().unwrap().len() > 1);

    server.cli(&words("source alter c --archive-dir archive"));
    server.cli(&words("server unrestrict"));
    let expected = kept("expected.jsonl");
    let last_scn = number(&field(expected.lines().last().unwrap(), "commitScn"));
    wait_until("the end of the logs", || number(&status(&server)["capturedScn"]) >= last_scn);
    let defined = server.cli(&words("subscribe c --subscriber s --idle-exit 0 --no-ack --with-definitions"));
    let mut tables = Vec::new();
    for lcr in defined.json_values() {
        tables.extend(lcr.pointer("/table/objectName").cloned());
        assert!(lcr.pointer("/row/objectName").is_none_or(|table| tables.contains(table)), "{lcr}");
    }
    let read = server.cli(&words("subscribe c --subscriber s --idle-exit 300ms")).stdout;
    assert!(holder.is_string() && read.lines().any(|line| field(line, "transactionId") == *holder));
    assert_eq!(read.lines().map(essence).collect::<Vec<_>>(), expected.lines().map(essence).collect::<Vec<_>>());
}
