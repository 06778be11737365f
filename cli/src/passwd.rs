//! `weir passwd`, and asking for a password.

use std::io::{self, BufRead, IsTerminal, Read};

use anyhow::Result;
use console::Term;
use weir_access::{MAX_PASSWORD_BYTES, hash_password};

use crate::{ExitStatus, output};

pub fn run() -> Result<()> {
    output::write(format!("{}\n", new_hash()?).as_bytes())
}

/// Hashes a new password, which is asked for twice on a terminal, and is otherwise the first line of stdin.
pub(crate) fn new_hash() -> Result<String> {
    let password = if io::stdin().is_terminal() {
        let password = ask("Password")?;
        ExitStatus::Usage.fail_if(ask("Again")? != password, "the two passwords differ")?;
        password
    } else {
        io::stdin().lock().take(2 * MAX_PASSWORD_BYTES as u64).lines().next().transpose()?.unwrap_or_default()
    };
    hash_password(password.as_bytes()).map_err(|fault| ExitStatus::Usage.because(fault))
}

/// Asks for a password on the terminal, without echo.
pub fn ask(prompt: &str) -> Result<String> {
    let terminal = Term::stderr();
    ExitStatus::Usage.fail_if(!terminal.is_term(), "there is no terminal on which to ask for the password")?;
    terminal.write_str(&format!("{prompt}: "))?;
    Ok(terminal.read_secure_line()?)
}
