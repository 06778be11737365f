//! Questions and progress bars, on a pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use weir_tests::Broker;

use crate::operator::*;

/// The exit status of a command at whose terminal `keys` are typed, and all that the terminal was sent.
pub(crate) fn at_terminal(broker: &Broker, arguments: impl Words, keys: &str) -> (i32, String) {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let mut terminal = File::from(openpt(flags).unwrap());
    unlockpt(&terminal).unwrap();
    let line = || -> OwnedFd { ioctl_tiocgptpeer(&terminal, flags).unwrap() };
    let mut process =
        broker.command(arguments).env("TERM", "xterm").stdin(line()).stdout(line()).stderr(line()).spawn().unwrap();
    terminal.write_all(keys.as_bytes()).unwrap();
    let mut screen = Vec::new();
    // It ends with an error once the process has closed its side.
    terminal.read_to_end(&mut screen).unwrap_err();
    (process.wait().unwrap().code().unwrap(), String::from_utf8(screen).unwrap())
}

#[test]
fn only_a_yes_goes_ahead() {
    let broker = Broker::start();
    broker.fill("orders", 2);
    for keys in ["\n", "no\n", "\x04"] {
        let (status, screen) = at_terminal(&broker, "queue purge orders", keys);
        assert_eq!(status, NOT_CONFIRMED);
        assert!(screen.contains("This will purge the queue \"orders\", which holds 2 messages. Go ahead? [y/N]"));
    }
    let (status, screen) = at_terminal(&broker, "queue purge orders", "y\n");
    assert_eq!(status, 0);
    assert!(screen.contains("Removed 2 messages"), "{screen}");
}

#[test]
fn progress_is_drawn_only_on_a_terminal() {
    let broker = Broker::start();
    let publish = ["publish", "orders", "--lines", "a\nb"];
    assert!(at_terminal(&broker, publish, "").1.contains("Publishing"));
    assert_eq!(broker.fails(0, publish), "");
}

#[test]
fn a_raw_body_is_escaped_for_a_terminal() {
    let broker = Broker::start();
    broker.run(["publish", "orders", "one\n\x1b[2Jtwo"]);
    assert_eq!(at_terminal(&broker, "message orders:0 --body", ""), (0, "one\r\n\\u{1b}[2Jtwo\r\n".to_owned()));
}
