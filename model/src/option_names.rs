//! Picks options out of a client's properties, and notices those that are misspelt.

use crate::value::NamedOption;
use crate::{Refusal, Value};

/// Shorter names are one letter away from too many other words.
const MIN_LETTERS_FOR_TYPO: usize = 8;
const SEPARATORS: [u8; 4] = *b"-_. ";
/// What other systems call an option, and its name here.
const SYNONYMS: [(&str, &str); 3] =
    [("group", "consumer-group"), ("group-id", "consumer-group"), ("prefetch-count", "prefetch")];

/// Whether a property's name is an attempt at an option's name, which is the second argument.
type Resemblance = fn(&str, &str) -> bool;

/// Goes through the properties of one request. It knows at most 32 options.
pub(crate) struct OptionNames<'a, 'k> {
    known: &'k [&'static str],
    resembles: Resemblance,
    /// A bit for each known option that was given by its right name.
    given: u32,
    /// The first wrong name for each option, by the option's index.
    misspelt: Vec<(usize, &'a str)>,
}

impl<'a, 'k> OptionNames<'a, 'k> {
    /// For a request whose properties are all meant for the broker.
    pub(crate) fn new(known: &'k [&'static str]) -> Self {
        Self { known, resembles: is_variant_or_typo, given: 0, misspelt: Vec::new() }
    }

    /// For a message, whose other headers are its publisher's own.
    pub(crate) fn among_headers(known: &'k [&'static str]) -> Self {
        Self { resembles: is_unmistakable_variant, ..Self::new(known) }
    }

    /// The option that this property is, with or without an `x-` prefix.
    pub(crate) fn recognise(&mut self, (name, value): (&'a str, Value<'a>)) -> Option<NamedOption<'a>> {
        let bare = option_name(name);
        if let Some(index) = self.known.iter().position(|&known| known == bare) {
            self.given |= 1 << index;
            return Some(NamedOption { name: self.known[index], value });
        }
        let meant = self.known.iter().position(|known| (self.resembles)(name, known))?;
        if self.misspelt.iter().all(|&(index, _)| index != meant) {
            self.misspelt.push((meant, name));
        }
        None
    }

    /// Refuses a misspelt option. Beside the right name, a similar one is taken to be the client's own.
    pub(crate) fn check_spelling(&self) -> Result<(), Refusal> {
        let Some(&(index, name)) = self.misspelt.iter().find(|(index, _)| self.given & (1 << index) == 0) else {
            return Ok(());
        };
        Err(Refusal::BadOption { name: "option name", value: name.into(), expected: self.known[index] })
    }
}

/// The option that a header would be. Each may be written with `x-` in front.
pub fn option_name(header: &str) -> &str {
    header.strip_prefix("x-").unwrap_or(header)
}

/// A name without its case, its separators and a leading `x`, with which no option begins.
fn letters(name: &str) -> impl Iterator<Item = u8> {
    let bare = name.strip_prefix(['x', 'X']).unwrap_or(name);
    bare.bytes().filter(|byte| !SEPARATORS.contains(byte)).map(|byte| byte.to_ascii_lowercase())
}

/// A single word such as `Delay` may well be the publisher's own header, unless it has the prefix.
fn is_unmistakable_variant(name: &str, option: &str) -> bool {
    letters(name).eq(letters(option)) && (option.contains('-') || name.starts_with(['x', 'X']))
}

fn is_variant_or_typo(name: &str, option: &str) -> bool {
    // Every `$ack` comes through here, so the costly comparison is left for names that start alike.
    let may_be_typo = || {
        option.len() >= MIN_LETTERS_FOR_TYPO
            && name.len() <= 2 * option.len()
            && letters(name).next() == letters(option).next()
    };
    let is_typo = || {
        let [name, option] = [name, option].map(|it| Vec::from_iter(letters(it)));
        strsim::generic_damerau_levenshtein(&name, &option) == 1
    };
    let is_synonym = || SYNONYMS.iter().any(|&(other, right)| right == option && letters(name).eq(letters(other)));
    letters(name).eq(letters(option)) || is_synonym() || (may_be_typo() && is_typo())
}

#[cfg(test)]
mod tests {
    use super::*;

    const KNOWN: &[&str] = &["consumer-group", "delay"];

    fn verdict<'a>(mut names: OptionNames<'a, '_>, given: &[&'a str]) -> Result<(), String> {
        given.iter().for_each(|&name| _ = names.recognise((name, Value::Other)));
        names.check_spelling().map_err(|refusal| refusal.to_string())
    }

    #[test]
    fn a_variant_or_a_typo_is_refused_with_the_right_name() {
        for name in ["consumer_group", "consumerGroup", "X-Consumer-Group", "x_consumer.group", "consumer-gruop"] {
            let expected = format!("bad option name {name:?}: expected consumer-group");
            assert_eq!(verdict(OptionNames::new(KNOWN), &["trace", name]), Err(expected));
        }
        assert!(verdict(OptionNames::new(KNOWN), &["Delay"]).is_err());
    }

    #[test]
    fn a_clients_own_names_pass() {
        for given in [&["relay", "delays", "consumer", "x", ""][..], &["consumerGroup", "x-consumer-group"]] {
            assert_eq!(verdict(OptionNames::new(KNOWN), given), Ok(()));
        }
        assert_eq!(verdict(OptionNames::among_headers(KNOWN), &["Delay", "consumer-groups"]), Ok(()));
        for name in ["x_delay", "consumerGroup"] {
            assert!(verdict(OptionNames::among_headers(KNOWN), &[name]).is_err());
        }
    }
}
