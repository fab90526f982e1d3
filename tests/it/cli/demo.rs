//! `tailrace demo`.

use std::{fs, net::TcpListener, process::Command};

use tempfile::TempDir;

use super::words;
use crate::support::{Process, run, tailrace, tool};

/// A line that the demo printed, as a shell runs it.
fn typed(line: &str) -> Command {
    let grpcurl = tool("grpcurl").get_program().to_owned();
    let mut shell = Command::new("sh");
    match line.strip_prefix("grpcurl ") {
        Some(rest) => shell.arg("-c").arg(format!("exec \"$0\" {rest}")).arg(grpcurl),
        None => shell.arg("-c").arg(format!("exec {line}")),
    };
    shell
}

#[test]
fn the_lines_that_it_prints_work_although_its_port_is_taken() {
    let (scratch, taken) = (TempDir::new().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = taken.local_addr().unwrap().port().to_string();
    let mut demo =
        Process::spawn(tailrace().args(["demo", "--rate", "30", "--port", &port]).env("TMPDIR", scratch.path()));
    demo.wait_for_line("INSERT APP.ORDERS  ORDER_ID=");
    let printed = demo.stdout();
    assert!(printed.starts_with("This demo's redo is simulated"), "{printed}");

    let lines: Vec<_> = printed.lines().filter(|line| line.starts_with("  ") && line.contains("127.0.0.1")).collect();
    let answers =
        ["tailrace.v1.LcrService", "CAPTURE_STATUS_ENABLED", "COMMAND_TYPE_INSERT", "ENABLED", "COMMAND_TYPE_INSERT"];
    assert_eq!(lines.len(), answers.len());
    for (line, answer) in lines.iter().zip(answers) {
        Process::spawn(&mut typed(line.trim())).wait_for_line(answer);
    }
    assert_eq!(demo.terminate().succeeded().stderr, "");
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 0);
}

#[test]
fn it_ends_by_itself_when_asked_to() {
    let scratch = TempDir::new().unwrap();
    let demo = |flags| run(tailrace().args(words(flags)).env("TMPDIR", scratch.path())).succeeded().stdout;
    assert_eq!(demo("demo --port 0 --rate 100 --transactions 4").matches("\nTransaction ").count(), 4);
    assert!(demo("demo --port 0 --duration 300ms").ends_with("its files are removed.\n"));
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 0);
}
