//! Files that cannot be used, and those that stop working.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use testkit::{assert_contains, eventually};
use weirgate::{FileStore, Limiter, Quota};

use super::Place;
use super::worker::results;
use crate::bed::{passes, remaining};

fn contents(folder: &Path) -> Vec<(std::ffi::OsString, Vec<u8>)> {
    let files = fs::read_dir(folder).unwrap().flatten();
    let mut files = Vec::from_iter(files.map(|it| (it.file_name(), fs::read(it.path()).unwrap())));
    files.sort();
    files
}

#[test]
fn another_programs_file_is_refused_and_left_alone() {
    let refuses = |place: &Place, why| {
        let before = contents(place.folder.path());
        let error = FileStore::open(&place.path).unwrap_err().to_string();
        assert_contains!(error, "limits.db", why, "left as it is");
        assert!(contents(place.folder.path()) == before);
    };
    for bytes in [&b"\n"[..], b"notes\n", &[0; 8192], include_bytes!("../usage-version-1.redb")] {
        let place = Place::new();
        fs::write(&place.path, bytes).unwrap();
        refuses(&place, "not a shared file");
    }

    // An application's database, as a crash has left it: its tables are still in the log.
    let (running, crashed) = (Place::new(), Place::new());
    let application = running.sql();
    application.execute_batch("PRAGMA journal_mode = WAL; CREATE TABLE users (name)").unwrap();
    for (name, bytes) in contents(running.folder.path()) {
        fs::write(crashed.folder.path().join(name), bytes).unwrap();
    }
    refuses(&crashed, "not a shared file");

    let later = Place::new();
    results(later.worker("check 1/1h"));
    later.sql().execute_batch("PRAGMA user_version = 2").unwrap();
    refuses(&later, "later release");
}

#[test]
fn a_path_that_is_no_file_says_so_and_an_empty_file_or_a_link_is_used() {
    let place = Place::new();
    let error = |path: &Path| FileStore::open(path).unwrap_err().to_string();
    assert_contains!(error(place.folder.path()), "it is a folder");
    assert_contains!(
        error(&place.folder.path().join("typo/limits.db")),
        "typo/limits.db",
        "folder cannot be found"
    );
    assert_contains!(error(Path::new("/dev/null")), "not a shared file");

    let [empty, link] = ["file: ?#%é.db", "link.db"].map(|name| place.folder.path().join(name));
    fs::write(&empty, "").unwrap();
    std::os::unix::fs::symlink("limits.db", &link).unwrap();
    let limiter =
        |path| Limiter::new("api", Quota::per_hour(3)).with_store(FileStore::open(path).unwrap());
    assert_eq!([&empty, &empty].map(|path| passes(&limiter(path), "a", 2)), [2, 1]);
    assert_eq!([&link, &place.path].map(|path| passes(&limiter(path), "a", 2)), [2, 1]);
    assert_eq!(place.path.metadata().unwrap().mode() & 0o007, 0);
}

#[test]
fn a_folder_or_a_file_that_cannot_be_written_is_an_error() {
    let place = Place::new();
    let refuses = || {
        let before = contents(place.folder.path());
        // Root ignores permissions, unless it gives that right up.
        let is_root = place.folder.path().metadata().unwrap().uid() == 0;
        let mut launcher = Command::new(if is_root { "setpriv" } else { "env" });
        launcher.args(is_root.then_some("--bounding-set=-dac_override"));
        let mut worker = place.worker_under(launcher, "check 1/1h");
        worker.wait();
        assert_contains!(
            worker.output(),
            "limits.db: this user may not write to it, or to its folder"
        );
        assert!(contents(place.folder.path()) == before);
    };
    let chmod =
        |path: &Path, mode| fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
    chmod(place.folder.path(), 0o555);
    refuses();

    chmod(place.folder.path(), 0o755);
    results(place.worker("check 1/1h"));
    place.sql().execute_batch("SELECT * FROM store").unwrap();
    chmod(&place.path, 0o444);
    refuses();
}

#[test]
fn a_disk_that_takes_no_more_fails_the_checks_and_keeps_those_before() {
    let place = Place::new();
    let mut limited = Command::new("sh");
    limited.args(["-c", r#"trap '' XFSZ; ulimit -f 400; exec "$@""#, "sh"]);
    let worker = place.worker_under(limited, "fill");
    worker.await_output("check the disk");
    let [admitted] = results(worker)[..] else { panic!() };

    assert!(admitted > 10);
    assert_eq!(u64::from(place.count("counters")), admitted);
    assert_eq!(passes(&place.limiter("1/1h"), "new", 2), 1);
}

#[test]
fn a_lock_that_is_kept_delays_a_check_and_then_fails_it_without_a_charge() {
    let place = Place::new();
    let patient = place.limiter("5/1h");
    let store = FileStore::builder().timeout(Duration::from_millis(200)).open(&place.path).unwrap();
    let hasty = Limiter::new("api", Quota::per_hour(5)).with_store(store.clone());
    assert_eq!(passes(&patient, "a", 1), 1);

    let other = place.sql();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    let waiting = patient.check("a").now().unwrap_err();
    assert!((0..3).all(|_| hasty.check("a").wait().is_degraded()));
    assert!(store.health().unwrap_err().is_outage());

    drop(other);
    assert_eq!(waiting.wait().remaining(), 3);
    eventually("it works again", || store.health().is_ok());
    assert_eq!(remaining(&hasty, "a"), 3);
}

#[test]
fn running_stores_follow_a_file_that_is_deleted_and_made_anew() {
    let place = Place::new();
    let running = place.limiter("5/1h");
    assert_eq!(passes(&running, "a", 1), 1);
    running.ban("b", None).wait().unwrap();

    fs::remove_file(&place.path).unwrap();
    assert_eq!(results(place.worker("check 5/1h"))[0], 3);
    eventually("it counts in the new file", || remaining(&running, "a") == 2);
    eventually("the ban is gone", || running.peek("b").wait().is_allowed());
}

#[test]
fn a_cleaner_that_deletes_the_shared_memory_file_does_not_split_the_count() {
    let place = Place::new();
    let running = place.limiter("5/1h");
    assert_eq!(passes(&running, "a", 1), 1);

    fs::remove_file(place.folder.path().join("limits.db-shm")).unwrap();
    eventually("it is made again", || place.folder.path().join("limits.db-shm").exists());
    assert_eq!(results(place.worker("check 5/1h"))[0], 3);
    assert_eq!(passes(&running, "a", 2), 1);
}

#[test]
fn a_lock_on_the_folder_does_not_keep_a_file_from_opening() {
    let place = Place::new();
    assert_eq!(passes(&place.limiter("5/1h"), "a", 1), 1);
    let folder = fs::File::open(place.folder.path()).unwrap();
    folder.lock().unwrap();
    assert_eq!(remaining(&place.limiter("5/1h"), "a"), 4);
}
