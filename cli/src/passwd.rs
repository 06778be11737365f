//! `weir passwd`, and asking for a password.

use std::io::{self, BufRead, IsTerminal, Read};

use anyhow::Result;
use clap::Args;
use console::Term;
use weir_access::{DeviceKey, MAX_PASSWORD_BYTES, hash_password};

use crate::{ExitStatus, output};

#[derive(Args, Clone, Copy)]
pub struct PasswordSource {
    /// Make up a device key and print it, in place of asking for a password. A login with it needs no slow hash
    #[arg(long)]
    generate_key: bool,
}

impl PasswordSource {
    /// The hash, and the key if one has been generated.
    pub(crate) fn read(self) -> Result<(String, Option<String>)> {
        let generated = self.generate_key.then(DeviceKey::generate);
        generated.map_or_else(|| Ok((new_hash()?, None)), |DeviceKey { key, hash }| Ok((hash, Some(key))))
    }
}

/// Prints the hash, after the key if there is one.
pub fn run(source: PasswordSource) -> Result<()> {
    let (hash, key) = source.read()?;
    output::write(String::from_iter(key.into_iter().chain([hash]).map(|line| line + "\n")).as_bytes())
}

/// Hashes a new password, which is asked for twice on a terminal, and is otherwise the first line of stdin.
fn new_hash() -> Result<String> {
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
