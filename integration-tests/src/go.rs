//! Builds Go programs with Debian's `golang-go` and `golang-github-rabbitmq-amqp091-go-dev`.

use std::path::{Path, PathBuf};
use std::process::Command;

const GOPATH: &str = "/usr/share/gocode";

/// The `go` command, with its cache in `scratch`.
pub fn command(scratch: &str) -> Command {
    let mut go = Command::new("go");
    go.envs([("GO111MODULE", "off"), ("GOPATH", GOPATH), ("CGO_ENABLED", "0")]);
    go.env("GOCACHE", Path::new(scratch).join("go-cache"));
    go
}

/// Returns the program's path, which is in `scratch`.
pub fn build(source: &str, scratch: &str) -> PathBuf {
    let program = Path::new(scratch).join(Path::new(source).file_stem().unwrap());
    let status = command(scratch).args(["build", "-o"]).arg(&program).arg(source).status();
    assert!(status.expect("go is installed").success());
    program
}
