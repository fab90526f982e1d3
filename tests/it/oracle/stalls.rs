//! What users see while redo exists that cannot be read.

use std::{
    fs,
    os::unix::fs::{FileExt, symlink},
};

use super::{
    logs::Logs,
    served::{queued, wait_for_status},
};
use crate::support::{Server, arg};

/// The capture is running, and nothing says that it has caught up.
#[track_caller]
fn assert_stalled(server: &Server, words: &str) {
    wait_for_status(server, "c", words);
    let shown = server.cli(&["capture", "show", "c", "--json"]).json();
    let capture = &shown["capture"];
    assert_eq!(capture["status"], "CAPTURE_STATUS_ENABLED", "{shown}");
    assert!(capture["progress"]["caughtUp"].is_null() && capture["lagSeconds"].as_f64() > Some(0.0), "{shown}");
}

#[test]
fn a_newest_folder_that_cannot_be_read_is_not_taken_for_the_end() {
    let logs = Logs::new(&[]);
    // Permissions do not stop root, and a link to a volume that is not mounted stops everyone.
    let (folder, volume) = (logs.case.dir.join("redo/2026_03_10"), logs.case.dir.join("volume"));
    let unmounted = logs.case.dir.join("unmounted");
    fs::create_dir(&unmounted).unwrap();
    for file in &logs.files[2..] {
        fs::rename(file, unmounted.join(file.file_name().unwrap())).unwrap();
    }
    symlink(&volume, &folder).unwrap();
    symlink("nowhere", logs.case.dir.join("redo/latest")).unwrap();

    logs.assert_stops(2, &["sequence 3", &arg(&folder)]);
    let server = logs.serve();
    assert_stalled(&server, &arg(&folder));
    let checked = server.try_cli(&["check", "c"]);
    assert!(!checked.status.success() && checked.stdout.contains(&arg(&folder)), "{}", checked.stdout);
    assert!(server.log().contains("waiting for a log"), "{}", server.log());

    fs::rename(unmounted, volume).unwrap();
    logs.case.assert_delivered(&queued(&server, "c"));
    logs.assert_sound();
}

#[test]
fn an_archive_whose_middle_is_copied_last_is_waited_for() {
    let logs = Logs::new(&[]);
    let hole = 30 * 512 + 77..70 * 512 + 5;
    let whole = logs.edit(2, |bytes| bytes[hole.clone()].fill(0));
    let server = logs.serve();
    assert_stalled(&server, "still being copied");

    let file = fs::File::options().write(true).open(&logs.files[2]).unwrap();
    file.write_all_at(&whole[hole.clone()], hole.start as u64).unwrap();
    logs.case.assert_delivered(&queued(&server, "c"));
}

#[test]
fn commits_that_wait_for_another_thread_count_as_lag() {
    let logs = Logs::new(&["--threads", "2"]);
    let last = &logs.files[*logs.of_thread(2).last().unwrap()];
    let aside = logs.case.dir.join("aside");
    fs::rename(last, &aside).unwrap();
    let server = logs.serve();
    assert_stalled(&server, "before later changes can be put in order");

    fs::rename(aside, last).unwrap();
    logs.case.assert_delivered(&queued(&server, "c"));
}
