//! Questions and progress bars, on a pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::process::Child;

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{LocalModes, tcgetattr};
use weir_tests::{Broker, wait_until};

use crate::runner::*;

fn start_at_terminal(broker: &Broker, arguments: impl CliArguments) -> (Child, File) {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let terminal = File::from(openpt(flags).unwrap());
    unlockpt(&terminal).unwrap();
    let line = || -> OwnedFd { ioctl_tiocgptpeer(&terminal, flags).unwrap() };
    let process =
        broker.command(arguments).env("TERM", "xterm").stdin(line()).stdout(line()).stderr(line()).spawn().unwrap();
    (process, terminal)
}

/// The exit status of a command at whose terminal `keys` are typed, and all that the terminal was sent.
pub(crate) fn at_terminal(broker: &Broker, arguments: impl CliArguments, keys: &str) -> (i32, String) {
    let (mut process, mut terminal) = start_at_terminal(broker, arguments);
    terminal.write_all(keys.as_bytes()).unwrap();
    let mut screen = Vec::new();
    // The read ends with an error once the process has closed its side.
    terminal.read_to_end(&mut screen).unwrap_err();
    (process.wait().unwrap().code().unwrap(), String::from_utf8(screen).unwrap())
}

#[test]
fn a_password_is_asked_for_twice_at_a_terminal() {
    let broker = Broker::start();
    // Turning the echo off discards what was typed ahead, so each line waits for its prompt.
    for (second, status, said) in [("sesame\n", 0, "$argon2id$"), ("sesami\n", USAGE, "differ")] {
        let (mut process, mut terminal) = start_at_terminal(&broker, "passwd");
        let mut screen = Vec::new();
        for (prompt, keys) in [("Password: ", "sesame\n"), ("Again: ", second)] {
            while !screen.ends_with(prompt.as_bytes()) {
                screen.push(0);
                terminal.read_exact(screen.last_chunk_mut::<1>().unwrap()).unwrap();
            }
            wait_until("the echo to be off", || !tcgetattr(&terminal).unwrap().local_modes.contains(LocalModes::ECHO));
            terminal.write_all(keys.as_bytes()).unwrap();
        }
        terminal.read_to_end(&mut screen).unwrap_err();
        let screen = String::from_utf8(screen).unwrap();
        assert_eq!(process.wait().unwrap().code(), Some(status));
        assert!(screen.contains(said) && !screen.contains("sesam"), "{screen}");
    }
}

#[test]
fn a_confirmation_prompt_accepts_only_yes() {
    let broker = Broker::start();
    broker.fill("orders", 2);
    for keys in ["\n", "no\n", "\x04"] {
        let (status, screen) = at_terminal(&broker, "queue purge orders", keys);
        assert_eq!(status, NOT_CONFIRMED);
        let prompt = "This will purge the queue \"orders\". It destroys 2 messages. Go ahead? [y/N]";
        assert!(screen.contains(prompt), "{screen}");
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
