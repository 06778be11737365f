//! `weir passwd`, and asking for a password.

use std::io::{self, BufRead, IsTerminal, Read};

use anyhow::Result;
use console::Term;
use weir_access::{MAX_PASSWORD_BYTES, hash_password};

use super::exit::Exit;
use super::output;

pub(super) fn run() -> Result<()> {
    let password = if io::stdin().is_terminal() {
        let password = ask("Password")?;
        if ask("Again")? != password {
            return Err(Exit::Usage.because("the two passwords differ"));
        }
        password
    } else {
        io::stdin().lock().take(2 * MAX_PASSWORD_BYTES as u64).lines().next().transpose()?.unwrap_or_default()
    };
    let hash = hash_password(password.as_bytes()).map_err(|fault| Exit::Usage.because(fault))?;
    output::write(format!("{hash}\n").as_bytes())
}

/// On the terminal, without showing what is typed.
pub(super) fn ask(prompt: &str) -> Result<String> {
    let terminal = Term::stderr();
    if !terminal.is_term() {
        return Err(Exit::Usage.because("there is no terminal on which to ask for the password"));
    }
    terminal.write_str(&format!("{prompt}: "))?;
    Ok(terminal.read_secure_line()?)
}
