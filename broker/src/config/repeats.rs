//! Finds a key given twice in one section, at the line that repeats it.

use std::collections::HashSet;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use weir_model::QuotedText;

use super::scalars::ScalarParser;

pub(super) fn refuse(text: &str) -> serde_yaml::Result<()> {
    let document = serde_yaml::Deserializer::from_str(text).next();
    document.map_or(Ok(()), |document| DuplicateFinder.deserialize(document))
}

fn first_use(seen: &mut HashSet<String>, text: &str) -> Result<(), String> {
    if seen.insert(text.to_owned()) { Ok(()) } else { Err(format!("{} is given twice", QuotedText::from(text))) }
}

struct DuplicateFinder;

impl<'de> DeserializeSeed<'de> for DuplicateFinder {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, yaml: D) -> Result<(), D::Error> {
        yaml.deserialize_any(self)
    }
}

macro_rules! pass_over {
    ($($visit:ident($($type:ty)?)),*) => {
        $(fn $visit<E: Error>(self $(, _: $type)?) -> Result<(), E> { Ok(()) })*
    };
}

impl<'de> Visitor<'de> for DuplicateFinder {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a plain YAML value")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let mut keys = HashSet::new();
        while map.next_key_seed(ScalarParser(|key: &str| first_use(&mut keys, key)))?.is_some() {
            map.next_value_seed(Self)?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while list.next_element_seed(Self)?.is_some() {}
        Ok(())
    }

    pass_over!(
        visit_none(),
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );
}
