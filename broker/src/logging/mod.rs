//! The broker's own log, on standard error. An event is one line, whatever a client has put into it.

mod json;
mod ration;

use std::fmt;
use std::io::{self, IsTerminal};

use tracing::field::Field;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, reload};

use self::ration::Rations;
use crate::config::{Log, LogFormat};

/// Changes the level of the running log.
pub(crate) type Level = reload::Handle<Targets, Registry>;

/// The future must be run, for as long as there is a log.
pub(crate) fn start(settings: &Log) -> (Level, impl Future<Output = ()> + use<>) {
    let (filter, level) = reload::Layer::new(settings.level.clone());
    let mut lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    if !io::stderr().is_terminal() {
        lines.set_ansi(false);
    }
    let lines = match settings.format {
        LogFormat::Text => lines.fmt_fields(debug_fn(write_field).delimited(" ")).boxed(),
        LogFormat::Json => lines.event_format(json::Lines).boxed(),
    };
    let rations = Rations::default();
    tracing_subscriber::registry().with(filter).with(rations.clone()).with(lines).init();
    (level, rations.renew_forever())
}

fn write_field(line: &mut Writer<'_>, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    if field.name() != "message" {
        write!(line, "{field}=")?;
    }
    let text = format!("{value:?}");
    text.chars().try_for_each(|c| if is_unsafe(c) { write!(line, "{}", c.escape_debug()) } else { line.write_char(c) })
}

/// Whether `c` moves the cursor, starts an escape sequence, reorders what follows, or hides in a name.
pub(crate) fn is_unsafe(c: char) -> bool {
    let is_bidi = matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let is_line_break = matches!(c, '\u{2028}' | '\u{2029}');
    let is_invisible = matches!(c, '\u{200b}' | '\u{2060}' | '\u{feff}');
    c.is_control() || is_bidi || is_line_break || is_invisible
}
