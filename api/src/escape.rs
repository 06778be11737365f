//! Escapes text from clients, so that it cannot control a terminal or mislead a reader.

/// Whether `c` moves the cursor, starts an escape sequence, reorders what follows, or hides in a name.
pub fn is_unsafe(c: char) -> bool {
    let is_bidi = matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let is_line_break = matches!(c, '\u{2028}' | '\u{2029}');
    let is_invisible = matches!(c, '\u{200b}' | '\u{2060}' | '\u{feff}');
    c.is_control() || is_bidi || is_line_break || is_invisible
}

/// Returns `text` as one line, with escapes such as `\n` and `\u{1b}`.
pub fn escaped(text: &str) -> String {
    replace_unsafe(text, |c| c.escape_default().to_string())
}

/// Escapes the rest of the unsafe characters in JSON, since a serialiser escapes only those below a space.
pub fn in_json(compact_json: &str) -> String {
    replace_unsafe(compact_json, |c| format!("\\u{:04x}", u32::from(c)))
}

/// Returns `text` with each unsafe character replaced by its `escape`.
pub fn replace_unsafe(text: &str, escape: fn(char) -> String) -> String {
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

/// Quotes `text` as one argument for a shell, with no unsafe character left in it.
pub fn shell_word(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:@".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) {
        text.to_owned()
    } else if text.contains(is_unsafe) {
        // Three octal digits always end an escape, whatever follows them.
        let octal = |c: char| c.to_string().bytes().map(|byte| format!("\\{byte:03o}")).collect();
        format!("$'{}'", replace_unsafe(&text.replace('\\', r"\\").replace('\'', r"\'"), octal))
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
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
    fn a_shell_reads_a_quoted_word_back() {
        for text in ["", "eu/fr", "a b", "it's", "$HOME `id` \"*\" !! ~", "\\n\\", "é\n", "\x1b7'\\\u{202e}$x", "#"] {
            let word = shell_word(text);
            assert!(!word.contains(is_unsafe), "{word}");
            let printed = std::process::Command::new("bash").args(["-c", &format!("printf '[%s]' {word}")]).output();
            assert_eq!(String::from_utf8(printed.unwrap().stdout).unwrap(), format!("[{text}]"));
        }
        assert_eq!(shell_word("workers@eu/fr"), "workers@eu/fr");
    }

    #[test]
    fn escaped_json_means_the_same() {
        let everything: String = ('\0'..=char::MAX).filter(|&c| is_unsafe(c)).chain("\\é".chars()).collect();
        let json = in_json(&serde_json::to_string(&everything).unwrap());
        assert!(!json.contains(is_unsafe));
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), everything);
    }
}
