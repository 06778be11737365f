//! A Mosquitto process with a folder and a port of its own.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use weir_tests::wait_until;

pub(crate) struct Mosquitto {
    pub port: u16,
    folder: TempDir,
    process: Option<Child>,
}

impl Mosquitto {
    /// `config` has no listener. It is not started yet.
    pub(crate) fn configured(config: &str) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let peer = Self { port, folder: tempfile::tempdir().unwrap(), process: None };
        // If it is started as root, it must stay so to read its folder.
        fs::write(
            peer.path("mosquitto.conf"),
            format!("user root\nlistener {port} 127.0.0.1\nset_tcp_nodelay true\n{config}"),
        )
        .unwrap();
        peer
    }

    pub(crate) fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    /// Mosquitto saves its messages only when it is stopped in good order, so one that is running is not killed.
    pub(crate) fn restart(&mut self) {
        if let Some(mut process) = self.process.take() {
            kill_process(Pid::from_child(&process), Signal::TERM).unwrap();
            assert!(process.wait().unwrap().success());
        }
        let mut command = Command::new("mosquitto");
        command.args(["-c", "mosquitto.conf"]).current_dir(self.path("")).stderr(Stdio::null());
        self.process = Some(command.spawn().expect("mosquitto is on the PATH"));
        wait_until("Mosquitto to listen", || TcpStream::connect(("127.0.0.1", self.port)).is_ok());
    }
}

impl Drop for Mosquitto {
    fn drop(&mut self) {
        self.process.iter_mut().for_each(|process| _ = process.kill().and_then(|()| process.wait()));
    }
}
