//! Everything that could stall the gateway, at once.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use testkit::{Uploads, eventually, get};

use crate::application::Application;
use crate::http2::Client;
use crate::log::with_full_pipe;
use crate::nginx::Nginx;

#[test]
fn refusals_arrive_behind_nginx_under_combined_load() {
    let rules = "[[rule]]\nname = 'default'\nlimit = '1/1h'\n\
                 [[rule]]\nname = 'other'\nclients = '127.0.0.2'\nexempt = true";
    let application = Application::start();
    let (mut server, _pipe) =
        with_full_pipe(rules, &format!("--drain-timeout 1h {}", application.flag()));
    let nginx = Nginx::in_front_of(server.port);

    let (stalling, is_stalled) = std::sync::mpsc::channel();
    let (_keep_stalling, test_ended) = tokio::sync::oneshot::channel::<()>();
    let port = server.port;
    std::thread::spawn(move || {
        crate::application::runtime().block_on(async {
            let client = Client::connect(port, [127, 0, 0, 2], 0).await;
            let _held = client.downloads(100, 1_000_000).await;
            stalling.send(()).unwrap();
            _ = test_ended.await;
        });
    });
    is_stalled.recv().unwrap();

    let is_done = AtomicBool::new(false);
    let responses = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(SeqCst) {
                server.process.signal("HUP");
                assert_eq!(get(server.admin, "/healthz").status(), 200);
            }
        });
        let uploading = scope.spawn(|| {
            eventually("the rules reload", || server.metric(r#"reloads_total{result="ok"}"#) > 0.0);
            Uploads::of(30, 5_000_000).to(nginx.port)
        });
        let responses = uploading.join();
        is_done.store(true, SeqCst);
        responses.unwrap()
    });
    assert_eq!(responses[0], "200");
    assert_eq!(responses[1..], ["429 wait"; 29]);
    assert_eq!(application.requests(), 101);

    server.process.signal("TERM");
    assert!(server.process.wait().success());
}
