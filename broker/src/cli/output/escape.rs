//! Making text harmless to a terminal, and to the eye.

use crate::logging::is_unsafe;

/// One line, with escapes such as `\n` and `\u{1b}`.
pub(in crate::cli) fn escaped(text: &str) -> String {
    replace_unsafe(text, |c| c.escape_default().to_string())
}

/// The same JSON value. A serialiser escapes only the characters below a space.
pub(super) fn in_json(compact_json: &str) -> String {
    replace_unsafe(compact_json, |c| format!("\\u{:04x}", u32::from(c)))
}

fn replace_unsafe(text: &str, escape: fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe(c) {
            safe += &escape(c);
        } else {
            safe.push(c);
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_could_mislead_is_escaped() {
        assert_eq!(escaped("a\n\t\x1b[2J\u{9b}\u{202e}"), r"a\n\t\u{1b}[2J\u{9b}\u{202e}");
        let ordinary = r#"{"name": "Zoë \"注文\" 👩‍🔧"}"#;
        assert_eq!(escaped(ordinary), ordinary);
    }

    #[test]
    fn escaped_json_means_the_same() {
        let everything: String = ('\0'..=char::MAX).filter(|&c| is_unsafe(c)).chain("\\é".chars()).collect();
        let json = in_json(&serde_json::to_string(&everything).unwrap());
        assert!(!json.contains(is_unsafe));
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), everything);
    }
}
