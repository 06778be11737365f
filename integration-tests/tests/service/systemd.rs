use std::fs;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::attempt::{FREE_PORTS, StartAttempt};

#[test]
fn systemd_is_notified_of_the_start_each_reload_and_the_stop() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("notify");
    let manager = UnixDatagram::bind(&path).unwrap();
    manager.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
    let hear = || {
        let mut datagram = [0; 1024];
        let length = manager.recv(&mut datagram).unwrap();
        String::from_utf8(datagram[..length].to_vec()).unwrap()
    };
    let attempt = StartAttempt::new(FREE_PORTS, |command| command.env("NOTIFY_SOCKET", &path));
    let signal = |signal| kill_process(Pid::from_child(&attempt.process), signal).unwrap();
    assert_eq!(hear(), "READY=1\nSTATUS=serving\n");

    let reloads = [
        ("", "serving\n"),
        ("limits: { max_links: 1 }", "serving; a restart is needed for limits.max_links\n"),
        (r#""two\nlines": 1"#, "serving; the reload failed: weir.yaml: line 1: unknown field `two lines`"),
    ];
    for (change, status) in reloads {
        fs::write(attempt.home.path().join("weir.yaml"), format!("{change}\n{FREE_PORTS}")).unwrap();
        signal(Signal::HUP);
        assert!(hear().starts_with("RELOADING=1\nMONOTONIC_USEC="));
        let heard = hear();
        assert!(heard.starts_with(&format!("READY=1\nSTATUS={status}")), "{heard}");
    }
    signal(Signal::TERM);
    assert_eq!(hear(), "STOPPING=1\nSTATUS=stopping\n");
}
