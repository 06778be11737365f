//! Writing the `users` section.

use std::sync::LazyLock;

pub(crate) const PASSWORD: &str = "open-sesame";
pub(crate) const OPEN_METRICS: &str = "allow_anonymous: true\nanonymous: { admin: read-only }\n";
pub(crate) static HASH: LazyLock<String> = LazyLock::new(|| hash(PASSWORD));

pub(crate) fn hash(password: &str) -> String {
    weir_access::hash_password(password.as_bytes()).unwrap()
}

/// An entry of `users` with [`PASSWORD`], and with `keys` in YAML's flow style.
pub(crate) fn user(name: &str, keys: &str) -> String {
    format!("- {{ name: {name}, password_hash: '{}', {keys} }}\n", *HASH)
}

/// The `users` section, with the administrator `root` first.
pub(crate) fn config(users: impl IntoIterator<Item = String>) -> String {
    format!("users:\n{}{}", user("root", "admin: full"), String::from_iter(users))
}

/// The key `permissions`.
pub(crate) fn may(rules: &[&str]) -> String {
    format!("permissions: [{}]", Vec::from_iter(rules.iter().map(|rule| format!("{{ {rule} }}"))).join(", "))
}
