//! How findings word their figures and their commands.

use bytesize::ByteSize;
use weir_api::Finding;
use weir_api::escape::shell_word;
use weir_cli::output::{HumanAge, counted};
use weir_model::QuotedText;

/// "3 messages (1.2 KiB)".
pub(super) fn backlog(finding: &Finding) -> String {
    let size = finding.bytes.map(|bytes| format!(" ({})", ByteSize(bytes)));
    counted(finding.messages.unwrap_or(0), "message") + &size.unwrap_or_default()
}

pub(super) fn age(finding: &Finding) -> HumanAge {
    HumanAge(finding.age_ms.unwrap_or(0))
}

pub(super) fn percent(part: f64) -> String {
    format!("{}%", (part * 100.0) as u64)
}

/// The queue's name, with its virtual host unless that is the default one.
pub(super) fn queue_in(host: &str, queue: &str) -> String {
    let queue = QuotedText::from(queue);
    if host == "/" { queue.to_string() } else { format!("{queue} in the virtual host {}", QuotedText::from(host)) }
}

/// A command line whose `names` reach `weir` unchanged, and are never taken for options.
pub(super) fn command(host: &str, subcommand: &str, names: &[&str]) -> Option<String> {
    let mut words = vec![format!("weir {subcommand}")];
    words.extend((host != "/").then(|| format!("--vhost={}", shell_word(host))));
    words.extend(names.iter().any(|name| name.starts_with('-')).then(|| "--".to_owned()));
    words.extend(names.iter().map(|name| shell_word(name)));
    Some(words.join(" "))
}
