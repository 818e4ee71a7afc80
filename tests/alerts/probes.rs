//! `/healthz`, `/readyz`, and the server that they share with `/metrics`.

use std::io::Write;
use std::net::{TcpListener, TcpStream};

use crate::site::Site;
use crate::support::receiver::Answer;
use crate::support::{run, wait_until};

#[test]
fn the_probes_hold_while_the_backend_and_the_webhook_are_down() {
    let site = Site::new();
    site.backend.behave(|_| Answer::HangUp { stored: false });
    site.webhook.behave(|_| Answer::HangUp { stored: false });
    site.replay("main-400");
    let daemon = site.watch(&[]);
    wait_until("both have failed twice", || site.backend.attempts() > 1 && site.webhook.attempts() > 1);
    assert_eq!(daemon.get("/healthz"), (200, "ok\n".to_owned()));
    assert_eq!(daemon.get("/readyz?probe=1"), (200, "ok\n".to_owned()));
    assert_eq!(daemon.get("/"), (404, "try /metrics, /healthz or /readyz\n".to_owned()));
}

#[test]
fn slow_and_broken_clients_hold_up_nothing() {
    let site = Site::new();
    let daemon = site.watch(&[]);
    let openings: [&[u8]; 4] = [b"", b"GET /metr", b"GET /metrics HTTP/1.1\r\n\r\n", b"\x16\x03\x01\xff\r\n\r\n"];
    let connect = |opening: &[u8]| {
        let mut stream = TcpStream::connect(&daemon.address).unwrap();
        stream.write_all(opening).unwrap();
        stream
    };
    let _held: Vec<TcpStream> = openings.into_iter().cycle().take(200).map(connect).collect();
    site.replay("main-400");
    site.wait_for_alerts(1);
    site.wait_for_runs(1);
    daemon.wait_for(r#"runs_total{outcome="error"}"#, 1);
    assert_eq!(daemon.get("/healthz").0, 200);
}

#[test]
fn a_port_that_is_taken_is_an_error() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let (site, address) = (Site::new(), taken.local_addr().unwrap().to_string());
    let outcome = run(site.command("watch").args(["in", "--listen", &address])).expect_code(1);
    assert!(outcome.stderr.contains(&format!("cannot listen on {address}")), "{}", outcome.stderr);
}
